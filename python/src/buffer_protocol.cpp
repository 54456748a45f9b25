#include <string>
#include <type_traits>

#include "exchange.hpp"

namespace tenure::python {
namespace {

static_assert(std::is_same_v<Py_ssize_t, std::int64_t>);

bool has_flag(int flags, int flag) {
  return (flags & flag) == flag;
}

// The exporter that a consumer sees is a twin of the view, which nothing closes. So the memory
// stays for consumers that keep that and release the buffer at once, as `torch.frombuffer` does.
void describe_buffer(ViewObject& view, Py_buffer& buffer, int flags) {
  const Access access = view.access();
  const ArrayLayout& layout = view.layout();
  static char nothing;  // consumers take a null pointer for a failure
  void* const pointer = access.bytes.host_pointer();
  if (has_flag(flags, PyBUF_WRITABLE) && access.memory->read_only) {
    throw nb::buffer_error("the view is read-only");
  }
  if (has_flag(flags, PyBUF_FORMAT) && layout.type->format == nullptr) {
    throw nb::buffer_error(("the buffer protocol has no " + std::string(layout.type->name) +
                            "; use DLPack, or cast the view")
                               .c_str());
  }
  nb::object exporter = nb::cast(view.part(0, layout));
  auto& twin = nb::cast<ViewObject&>(exporter);
  twin.pin();

  buffer = {};
  buffer.buf = pointer != nullptr ? pointer : &nothing;
  buffer.len = static_cast<Py_ssize_t>(view.size());
  buffer.itemsize = static_cast<Py_ssize_t>(layout.type->size);
  buffer.readonly = access.memory->read_only ? 1 : 0;
  buffer.format = has_flag(flags, PyBUF_FORMAT) ? const_cast<char*>(layout.type->format) : nullptr;
  buffer.ndim = 1;
  if (has_flag(flags, PyBUF_ND)) {
    buffer.ndim = static_cast<int>(layout.shape.size());
    buffer.shape = const_cast<Py_ssize_t*>(twin.layout().shape.data());
  }
  if (has_flag(flags, PyBUF_STRIDES)) {
    buffer.strides = const_cast<Py_ssize_t*>(twin.strides().data());
  }
  if (has_flag(flags, PyBUF_F_CONTIGUOUS) && PyBuffer_IsContiguous(&buffer, 'F') == 0) {
    throw nb::buffer_error("the view is in row-major order");
  }
  // This is how `numpy.ndarray(buffer=view)` asks. It keeps neither the buffer nor its exporter.
  if ((flags & ~PyBUF_WRITABLE) == PyBUF_ANY_CONTIGUOUS) {
    view.pin();
  }
  if (view.place().device_accessible()) {
    unlocked([&] { synchronize(view.place(), access.stream); });
  }
  buffer.obj = exporter.release().ptr();
}

}  // namespace

int export_buffer(PyObject* exporter, Py_buffer* buffer, int flags) noexcept {
  try {
    describe_buffer(nb::cast<ViewObject&>(nb::handle(exporter)), *buffer, flags);
    return 0;
  } catch (nb::python_error& error) {  // a signal handler's
    buffer->obj = nullptr;
    error.restore();
    return -1;
  } catch (const std::exception& error) {
    buffer->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, error.what());
    return -1;
  }
}

// The memoryview holds the export, so that a bytearray cannot be resized, nor an mmap closed.
Foreign import_buffer(nb::handle tensor) {
  const nb::object owner = nb::steal(PyMemoryView_FromObject(tensor.ptr()));
  if (!owner.is_valid()) {
    throw nb::python_error();
  }
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(owner.ptr());
  const std::string_view format = buffer.format;
  // Outside a structure's field names, an O is a pointer to a Python object.
  bool in_name = false;
  for (const char code : format) {
    in_name = in_name != (code == ':');
    if (code == 'O' && !in_name) {
      refuse_argument("cannot borrow the tensor: it holds Python objects");
    }
  }
  if (buffer.suboffsets != nullptr) {
    refuse_argument("cannot borrow the tensor: it is not contiguous");
  }
  const auto element_size = static_cast<std::size_t>(buffer.itemsize);
  Foreign foreign{.tensor = {.data = buffer.buf,
                             .element_size = element_size,
                             .shape = {buffer.shape, buffer.shape + buffer.ndim},
                             .owner = keep(owner)},
                  .type = find_format(format, element_size),
                  .read_only = buffer.readonly != 0};
  foreign.set_byte_strides({buffer.strides, buffer.strides + buffer.ndim});
  return foreign;
}

}  // namespace tenure::python
