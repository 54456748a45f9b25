// Plays allocations and frees through PyTorch's C++ interface, on whichever allocator is current.
// torch_cuda.py builds this against the installed PyTorch, and loads it.
#include <c10/cuda/CUDACachingAllocator.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace {

// Allocates into an empty slot, or frees the slot's block if the size is 0.
struct Operation {
  std::uint64_t slot;
  std::uint64_t size;
};

template <class Work>
double nanoseconds_for(int repeats, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) {
    work();
  }
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

extern "C" double play(const Operation* operations, std::size_t count, std::size_t slot_count,
                       int repeats) {
  std::vector<c10::DataPtr> slots(slot_count);
  return nanoseconds_for(repeats, [&] {
    for (const auto& [slot, size] : std::span(operations, count)) {
      if (size != 0) {
        slots[slot] = c10::cuda::CUDACachingAllocator::get()->allocate(size);
      } else {
        slots[slot].clear();
      }
    }
  });
}

// Every allocator must begin with this, so it is a floor under their times.
extern "C" double find_current_stream(int repeats) {
  return nanoseconds_for(repeats, [] { c10::cuda::getCurrentCUDAStream(); });
}
