// The allocating and freeing hooks for PyTorch 2.5 to 2.8. Thread-safe.
//
// Those versions never forget the first tensor that had an address, and `raw_delete`, which frees
// Thrust's scratch space, passes that one's size, device and stream. So the true ones are kept
// here.
#include <mutex>
#include <unordered_map>

#include "cuda_device.hpp"
#include "torch_cuda.hpp"

namespace tenure::adapters {
namespace {

struct TorchRequest {
  std::size_t size = 0;
  int index = 0;
  void* stream = nullptr;
};

struct TorchRequests {
  std::mutex mutex;
  std::unordered_map<void*, TorchRequest> live;
};

// Never destroyed, since static destructors free tensors.
TorchRequests& torch_requests() {
  static auto* const requests = new TorchRequests;
  return *requests;
}

}  // namespace

TENURE_ADAPTERS_API void* tenure_torch_cuda_allocate_noted(std::size_t size, int index,
                                                           void* stream) {
  void* const pointer = tenure_torch_cuda_allocate(size, index, stream);
  if (pointer == nullptr) {
    return nullptr;
  }
  try {
    const std::lock_guard guard(torch_requests().mutex);
    torch_requests().live[pointer] = {size, index, stream};
  } catch (...) {
    tenure_torch_cuda_free(pointer, size, index, stream);
    throw;
  }
  return pointer;
}

TENURE_ADAPTERS_API void tenure_torch_cuda_free_noted(void* pointer, std::size_t /*size*/,
                                                      int /*index*/, void* /*stream*/) {
  if (CudaDevice::count() == 0) {  // as in a forked child, which must not take its parent's lock
    return;
  }
  std::unique_lock guard(torch_requests().mutex);
  const auto entry = torch_requests().live.extract(pointer);
  guard.unlock();
  if (entry) {
    const auto [size, index, stream] = entry.mapped();
    tenure_torch_cuda_free(pointer, size, index, stream);
  }
}

}  // namespace tenure::adapters
