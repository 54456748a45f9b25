// Storages with a size and no bytes, for tests and dry runs. They ignore writes and read as zeros.
#pragma once

#include <cstddef>
#include <memory>

#include "tenure/source.hpp"

namespace tenure {

struct NullOptions {
  bool device = false;  // it stands for device memory, and not for host memory
  std::size_t capacity = unlimited;
};

TENURE_API std::shared_ptr<Source> null_source(NullOptions options = {});

}  // namespace tenure
