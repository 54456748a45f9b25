// A storage on a tensor that some framework owns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tenure/storage.hpp"

namespace tenure {

// As DLPack describes one.
struct Tensor {
  void* data = nullptr;
  Place place{};
  std::size_t element_size = 1;
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> strides{};  // in elements; empty means row-major and compact
  std::shared_ptr<void> owner{};        // keeps the tensor alive
};

// The storage holds `owner` and never frees the memory. Throws `invalid_argument` if the tensor is
// not on `expected`, or not contiguous in row-major order. For a source, see `view_source`.
TENURE_API Storage borrow(Tensor tensor, Place expected);

}  // namespace tenure
