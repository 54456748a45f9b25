// `tenure.View` and `tenure.copy`.
#include <array>
#include <string>

#include "bindings.hpp"
#include "exchange.hpp"
#include "tenure/copy.hpp"

namespace tenure::python {
namespace {

void fill_view(const ViewObject& view, const IndexArgument& value, const StreamArgument& stream) {
  const std::uint64_t byte = to_whole_number(value, "a byte");
  if (byte > 255) {
    refuse_argument("a byte must be from 0 to 255, not " + std::to_string(byte));
  }
  const Access target = view.access();
  require_writable(target);
  const Stream chosen = stream.is_none() ? target.stream : to_stream(stream).stream;
  run_on(chosen, {&target}, [&] { fill(target.bytes, static_cast<std::uint8_t>(byte), chosen); });
}

void copy_objects(nb::handle to, nb::handle from, const StreamArgument& stream) {
  const OwnedStream given = stream.is_none() ? OwnedStream{} : to_stream(stream);
  const Access target = reach(to, given);
  const Access source = reach(from, given);
  require_writable(target);
  const Access& leader = target.bytes.place().device_accessible() ? target : source;
  const Stream chosen = stream.is_none() ? leader.stream : given.stream;
  run_on(chosen, {&target, &source}, [&] { copy(target.bytes, source.bytes, chosen); });
}

nb::bytes bytes_of_view(const ViewObject& view) {
  const Access source = view.access();
  if (view.size() > static_cast<std::size_t>(PY_SSIZE_T_MAX)) {
    throw std::bad_alloc();
  }
  PyObject* const made = PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(view.size()));
  if (made == nullptr) {
    throw nb::python_error();
  }
  auto bytes = nb::steal<nb::bytes>(made);
  const Region target{{}, reinterpret_cast<Address>(bytes.c_str()), view.size()};
  run_on(source.stream, {&source}, [&] { copy(target, source.bytes, source.stream); });
  return bytes;
}

ViewObject part_of_view(const ViewObject& view, const SizeArgument& offset,
                        const SizeArgument& size) {
  const std::size_t start = to_size(offset);
  const std::size_t rest = view.size() - std::min(start, view.size());
  const std::size_t length = size.is_none() ? rest : to_size(size);
  if (start > view.size() || length > rest) {
    throw Error(ErrorCode::out_of_bounds, std::to_string(length) + " bytes at offset " +
                                              std::to_string(start) + " lie outside a view of " +
                                              std::to_string(view.size()));
  }
  return view.part(start, ArrayLayout::of_bytes(length));
}

ViewObject cast_view(const ViewObject& view, nb::handle type, const ShapeArgument& shape) {
  ArrayLayout layout = shape.is_none()
                           ? to_layout(nb::int_(view.size() / to_data_type(type).size), type)
                           : to_layout(shape, type);
  if (layout.size() != view.size()) {
    refuse_argument("a view of " + std::to_string(view.size()) + " bytes cannot be " +
                    layout.type->name + " of shape " + nb::str(to_tuple(layout.shape)).c_str() +
                    ", which takes " + std::to_string(layout.size()));
  }
  return view.part(0, std::move(layout));
}

nb::str describe_view(nb::handle self) {
  const auto& view = nb::cast<const ViewObject&>(self);
  return nb::str("<{}tenure.{} of {} on {}: {} {}>")
      .format(view.closed() ? "closed " : "", self.type().attr("__name__"),
              format_size(view.size()), to_string(view.place()), view.layout().type->name,
              to_tuple(view.layout().shape));
}

// NumPy asks for this only after the buffer protocol has failed, and has swallowed the reason.
nb::object array_of_view(nb::handle self, nb::handle type, nb::handle copy) {
  const nb::object buffer = nb::handle(reinterpret_cast<PyObject*>(&PyMemoryView_Type))(self);
  const bool copies = copy.is(nb::bool_(true));
  return nb::module_::import_("numpy").attr(copies ? "array" : "asarray")(buffer, type);
}

// The name of the capsule's type depends on the version of Python, and the stub must not.
nb::any dlpack_of_view(const ViewObject& view, std::optional<std::int64_t> stream,
                       std::optional<IntPair> max_version, std::optional<IntPair> device,
                       std::optional<bool> copy) {
  return nb::borrow<nb::any>(export_dlpack(view, {stream, max_version, device, copy}));
}

void bind_view_facts(nb::class_<ViewObject>& type) {
  using Self = const ViewObject&;
  using Shape = nb::typed<nb::tuple, int, nb::ellipsis>;
  type.def_prop_ro("place", [](Self self) { return to_string(self.place()); })
      .def_prop_ro("address", [](Self self) { return self.bytes().address(); })
      .def_prop_ro("size", &ViewObject::size, "In bytes.")
      .def_prop_ro("dtype", [](Self self) { return self.layout().type->name; })
      .def_prop_ro("shape", [](Self self) -> Shape { return to_tuple(self.layout().shape); })
      .def_prop_ro("read_only", [](Self self) { return self.memory()->read_only; })
      .def_prop_ro("host_accessible", [](Self self) { return self.place().host_accessible(); })
      .def_prop_ro("device_accessible", [](Self self) { return self.place().device_accessible(); })
      .def_prop_rw(
          "stream", [](Self self) { return self.memory()->stream().handle; },
          [](Self self, const StreamArgument& stream) {
            MemoryLease(self.memory())->set_stream(to_stream(stream));
          },
          "Orders all work on the memory, and its free. A new one first waits for the old.")
      .def("__len__",
           [](Self self) { return self.layout().shape.empty() ? 1 : self.layout().shape.front(); })
      .def("__repr__", describe_view);
}

}  // namespace

void bind_views(nb::module_& module) {
  // With a release slot, NumPy holds on to the buffer and not just to the view.
  void (*const release)(PyObject*, Py_buffer*) = [](PyObject*, Py_buffer*) {};
  const std::array<PyType_Slot, 3> slots{{{Py_bf_getbuffer, reinterpret_cast<void*>(export_buffer)},
                                          {Py_bf_releasebuffer, reinterpret_cast<void*>(release)},
                                          {0, nullptr}}};
  nb::class_<ViewObject> type(module, "View", nb::type_slots(slots.data()),
                              nb::is_weak_referenceable(),
                              "Bytes of any kind, with a dtype and a shape. It keeps them alive.");
  bind_closing(type, "Lets go. The memory is freed once no view and no export is left.");
  bind_view_facts(type);
  type.def("view", part_of_view, "offset"_a = 0, "size"_a = nb::none(), "A range, as plain bytes.")
      .def("cast", cast_view, "dtype"_a, "shape"_a = nb::none(),
           "The same bytes with another dtype, and by default one dimension.")
      .def("fill", fill_view, "value"_a, nb::kw_only(), "stream"_a = nb::none(), "Sets each byte.")
      .def("tobytes", bytes_of_view, "A copy, from any kind of memory.")
      .def(
          "synchronize",
          [](const ViewObject& self) {
            const MemoryLease memory(self.memory());
            const LentStreams lent = memory->lenders.named();
            lent.lead(memory->place(), memory->stream());
            unlocked([&] { synchronize(memory->place(), memory->stream()); });
          },
          "Waits for the work on its stream.")
      .def(
          "descriptor",
          [](const ViewObject& self, std::string_view agent) {
            return self.bytes().descriptor(agent);
          },
          "agent"_a = "", "Of these bytes, for the named agent or else the first.")
      .def("__array__", array_of_view, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
                   "typing.Any"))
      .def("__dlpack__", dlpack_of_view, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const ViewObject& self) { return dlpack_device(self.place()); })
      .def_prop_ro("__cuda_array_interface__",
                   [](ViewObject& self) -> DictOf<nb::any> { return export_cuda_array(self); });

  module.def("copy", copy_objects, "target"_a, "source"_a, nb::kw_only(), "stream"_a = nb::none(),
             "Copies between views, or tensors that can be borrowed, of equal size in bytes.");
}

}  // namespace tenure::python
