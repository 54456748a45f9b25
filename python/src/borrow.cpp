// Chooses the protocol by which a tensor is borrowed.
#include <algorithm>
#include <string>
#include <typeinfo>

#include "exchange.hpp"

namespace tenure::python {
namespace {

// A tensor, with those who go on working on it and the stream that Tenure's own work goes to.
struct Borrowing {
  void lent_by(Lenders found) {
    lenders = std::move(found);
    if (!chosen) {
      stream = lenders.first_stream();
    }
  }

  OwnedStream stream;
  bool chosen = false;
  Lenders lenders{};
  Kept has_moved{};
};

Foreign import_view(const ViewObject& view, Borrowing& borrowing) {
  const auto access = std::make_shared<Access>(Access{MemoryLease(view.memory()), view.bytes()});
  if (view.place().device_accessible()) {
    borrowing.lent_by(Lenders(view.memory()));
  }
  borrowing.has_moved = view.memory()->has_moved;
  return {.tensor = {.data = reinterpret_cast<void*>(access->bytes.address()),
                     .place = view.place(),
                     .element_size = view.layout().type->size,
                     .shape = view.layout().shape,
                     .owner = access},
          .type = view.layout().type,
          .read_only = access->memory->read_only};
}

// The buffer protocol comes first, since it has more types and stops its exporter from resizing.
Foreign import_any(nb::handle tensor, std::optional<Place> place, Borrowing& borrowing) {
  if (nb::isinstance<ViewObject>(tensor)) {
    return import_view(nb::cast<const ViewObject&>(tensor), borrowing);
  }
  const bool is_capsule = nb::isinstance<nb::capsule>(tensor);
  const bool has_dlpack = is_capsule || has_attribute(tensor, "__dlpack__");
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
    if (const std::optional<int> device = is_capsule ? std::nullopt : cuda_device_of(tensor)) {
      borrowing.lent_by({tensor, *device});
    }
    Foreign foreign = import_dlpack(tensor, borrowing.stream.stream);
    if (const Place found = foreign.tensor.place;
        borrowing.lenders.empty() && found.device_accessible()) {
      borrowing.lent_by({nb::none(), found.index});  // whose stream is unknown
    }
    const nb::object watcher = call_back(
        attribute_of(nb::module_::import_("tenure._lenders"), "watcher"), nb::make_tuple(tensor));
    borrowing.has_moved = watcher.is_none() ? nullptr : keep(watcher);
    return foreign;
  }
  if (!has_cuda_array()) {
    throw nb::type_error(("a " + type_name_of(tensor) + " offers no memory: it has neither the " +
                          "buffer protocol, DLPack nor __cuda_array_interface__")
                             .c_str());
  }
  try {
    Foreign foreign = import_cuda_array(tensor, place);
    borrowing.lent_by({tensor, foreign.tensor.place.index});
    return foreign;
  } catch (const std::bad_cast&) {
    refuse_argument("cannot borrow the tensor: its __cuda_array_interface__ is malformed");
  }
}

StorageObject to_storage(Foreign foreign, std::optional<Place> place, Borrowing borrowing) {
  ArrayLayout layout{foreign.type, foreign.tensor.shape};
  const Place expected = place.value_or(foreign.tensor.place);
  Storage storage = borrow(std::move(foreign.tensor), expected);
  if (layout.type == nullptr) {
    layout = ArrayLayout::of_bytes(storage.size());
  }
  StorageObject borrowed(std::move(storage), std::move(layout), borrowing.stream,
                         foreign.read_only);
  borrowed.memory()->lenders = std::move(borrowing.lenders);
  borrowed.memory()->has_moved = std::move(borrowing.has_moved);
  borrowed.memory()->stream_chosen = borrowing.chosen;
  return borrowed;
}

// The number of elements from the tensor's first to its last.
std::int64_t span_of(const Tensor& tensor) {
  std::int64_t span = 1;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i) {
    if (tensor.shape[i] <= 0) {
      refuse_argument("cannot borrow the tensor: it is empty");
    }
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(tensor.shape[i] - 1, tensor.strides[i], &reach) ||
        __builtin_add_overflow(span, reach, &span)) {
      refuse_argument("cannot borrow the tensor: its size overflows");
    }
    if (reach < 0) {
      refuse_argument("cannot borrow the tensor: dimension " + std::to_string(i) +
                      " has a negative stride");
    }
  }
  return span;
}

}  // namespace

void Foreign::set_byte_strides(const std::vector<std::int64_t>& strides) {
  const auto unit = static_cast<std::int64_t>(std::max<std::size_t>(tensor.element_size, 1));
  for (const std::int64_t stride : strides) {
    tensor.strides.push_back(stride % unit == 0 ? stride / unit : 0);  // 0 is never contiguous
  }
}

StorageObject borrow_object(nb::handle tensor, std::optional<Place> place,
                            const std::optional<OwnedStream>& stream) {
  Borrowing borrowing{stream.value_or(OwnedStream{}), stream.has_value()};
  Foreign foreign = import_any(tensor, place, borrowing);
  return to_storage(std::move(foreign), place, std::move(borrowing));
}

StridedTensor borrow_strided(nb::handle tensor) {
  Borrowing borrowing;
  Foreign foreign = import_any(tensor, std::nullopt, borrowing);
  Tensor& given = foreign.tensor;
  if (given.strides.empty()) {
    given.strides = ArrayLayout{nullptr, given.shape}.strides(1);
  }
  const std::int64_t span = span_of(given);
  const std::vector<std::int64_t> shape = std::exchange(given.shape, {span});
  const std::vector<std::int64_t> steps = std::exchange(given.strides, {});
  std::vector<std::size_t> strides(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    strides[i] = shape[i] != 1 ? steps[i] * given.element_size : 0;  // or it may be anything
  }
  return {.type = foreign.type,
          .element_size = given.element_size,
          .shape = {shape.begin(), shape.end()},
          .strides = std::move(strides),
          .memory = to_storage(std::move(foreign), std::nullopt, std::move(borrowing))};
}

Access reach(nb::handle object, const OwnedStream& stream) {
  if (nb::isinstance<ViewObject>(object)) {
    return nb::cast<const ViewObject&>(object).access();
  }
  const bool chosen = stream.stream != Stream{};
  return borrow_object(object, std::nullopt, chosen ? std::optional(stream) : std::nullopt)
      .access();
}

}  // namespace tenure::python
