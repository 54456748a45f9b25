// Chooses the protocol by which a tensor is borrowed.
#include <algorithm>
#include <string>
#include <typeinfo>

#include "exchange.hpp"

namespace tenure::python {
namespace {

Foreign import_view(const ViewObject& view, Stream stream) {
  const auto access = std::make_shared<Access>(view.access());
  unlocked([&] { order_streams(view.place(), access->memory->stream(), stream); });
  return {.tensor = {.data = reinterpret_cast<void*>(access->bytes.address()),
                     .place = view.place(),
                     .element_size = view.layout().type->size,
                     .shape = view.layout().shape,
                     .owner = access},
          .type = view.layout().type,
          .read_only = access->memory->read_only};
}

// The buffer protocol comes first, since it has more types and stops its exporter from resizing.
Foreign import_any(nb::handle tensor, std::optional<Place> place, Stream stream) {
  if (nb::isinstance<ViewObject>(tensor)) {
    return import_view(nb::cast<const ViewObject&>(tensor), stream);
  }
  const bool has_dlpack =
      nb::isinstance<nb::capsule>(tensor) || has_attribute(tensor, "__dlpack__");
  const auto has_cuda_array = [&] { return has_attribute(tensor, "__cuda_array_interface__"); };
  if (PyObject_CheckBuffer(tensor.ptr()) != 0 && !has_cuda_array()) {
    try {
      return import_buffer(tensor);
    } catch (const nb::python_error&) {
      if (!has_dlpack) {
        throw;
      }
    }
  }
  if (has_dlpack) {
    return import_dlpack(tensor, stream);
  }
  if (!has_cuda_array()) {
    throw nb::type_error(("a " + type_name_of(tensor) + " offers no memory: it has neither the " +
                          "buffer protocol, DLPack nor __cuda_array_interface__")
                             .c_str());
  }
  try {
    return import_cuda_array(tensor, place, stream);
  } catch (const std::bad_cast&) {
    refuse_argument("cannot borrow the tensor: its __cuda_array_interface__ is malformed");
  }
}

}  // namespace

void Foreign::set_byte_strides(const std::vector<std::int64_t>& strides) {
  const auto unit = static_cast<std::int64_t>(std::max<std::size_t>(tensor.element_size, 1));
  for (const std::int64_t stride : strides) {
    tensor.strides.push_back(stride % unit == 0 ? stride / unit : 0);  // 0 is never contiguous
  }
}

StorageObject borrow_object(nb::handle tensor, std::optional<Place> place,
                            const OwnedStream& stream) {
  Foreign foreign = import_any(tensor, place, stream.stream);
  ArrayLayout layout{foreign.type, foreign.tensor.shape};
  const Place expected = place.value_or(foreign.tensor.place);
  Storage storage = borrow(std::move(foreign.tensor), expected);
  if (layout.type == nullptr) {
    layout = ArrayLayout::of_bytes(storage.size());
  }
  return {std::move(storage), std::move(layout), stream, foreign.read_only};
}

Access reach(nb::handle object, const OwnedStream& stream) {
  return nb::isinstance<ViewObject>(object) ? nb::cast<const ViewObject&>(object).access()
                                            : borrow_object(object, std::nullopt, stream).access();
}

}  // namespace tenure::python
