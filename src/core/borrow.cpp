#include "tenure/borrow.hpp"

#include <algorithm>
#include <utility>

#include "tenure/error.hpp"

namespace tenure {
namespace {

[[noreturn]] void refuse(const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, "cannot borrow the tensor: " + reason);
}

// The stride of a dimension of one element means nothing, and frameworks leave any value there.
std::size_t contiguous_size(const Tensor& tensor) {
  if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size()) {
    refuse("its shape and its strides differ in length");
  }
  if (std::any_of(tensor.shape.begin(), tensor.shape.end(), [](auto n) { return n < 0; })) {
    refuse("it has a negative extent");
  }
  if (std::count(tensor.shape.begin(), tensor.shape.end(), 0) != 0) {
    return 0;
  }
  std::int64_t elements = 1;
  bool overflows = false;
  for (std::size_t i = tensor.shape.size(); i-- > 0 && !overflows;) {
    if (!tensor.strides.empty() && tensor.shape[i] != 1 && tensor.strides[i] != elements) {
      refuse("it is not contiguous: dimension " + std::to_string(i) + " has stride " +
             std::to_string(tensor.strides[i]) + ", not " + std::to_string(elements));
    }
    overflows = __builtin_mul_overflow(elements, tensor.shape[i], &elements);
  }
  std::size_t size = 0;
  if (overflows || __builtin_mul_overflow(elements, tensor.element_size, &size) ||
      size > unlimited - reinterpret_cast<Address>(tensor.data)) {
    refuse("its size overflows");
  }
  return size;
}

}  // namespace

Storage borrow(Tensor tensor, Place expected) {
  if (tensor.place != expected) {
    refuse("it is on " + to_string(tensor.place) + ", not on " + to_string(expected));
  }
  if (!expected.host_accessible() && !expected.device_accessible()) {
    refuse("no pointer can point to " + to_string(expected));
  }
  const std::size_t size = contiguous_size(tensor);
  if (size != 0 && tensor.data == nullptr) {
    refuse("its data pointer is null");
  }
  return {Region{expected, reinterpret_cast<Address>(tensor.data), size}, std::move(tensor.owner)};
}

}  // namespace tenure
