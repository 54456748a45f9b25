// The one kernel that has an effect. PyTorch's `zero_` and `fill_` launch a kernel, and where that
// sets every byte of a contiguous tensor to the same value, the stand-in queues a memset for it.
#pragma once

#include <cstddef>
#include <optional>

namespace stand_in::runtime {

struct Fill {
  void* address = nullptr;
  unsigned char byte = 0;
  size_t size = 0;
};

// Takes the mangled name of each kernel that a library registers.
void note_kernel(const void* function, const char* name);

// What the launch does, if it is such a fill.
std::optional<Fill> fill_of(const void* function, void** arguments);

}  // namespace stand_in::runtime
