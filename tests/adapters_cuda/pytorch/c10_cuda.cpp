// Takes the place of libc10_cuda.so beside a PyTorch that has no CUDA, and calls hooks through the
// C++ types that CUDAPluggableAllocator uses. cuda_torch.py builds it against that PyTorch.
#include <c10/core/Stream.h>
#include <c10/util/Exception.h>

#include <atomic>
#include <functional>
#include <string>
#include <utility>

struct CUstream_st;

namespace {

using PoolId = std::pair<unsigned long long, unsigned long long>;
using Filter = std::function<bool(CUstream_st*)>;

thread_local c10::StreamId current_id = 0;
thread_local CUstream_st* current_handle = nullptr;
thread_local std::string message;

// 1 for what PyTorch raises as torch.OutOfMemoryError, and 2 as RuntimeError.
template <typename Action>
int translated(Action action) {
  try {
    action();
    return 0;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
    return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ? 1 : 2;
  }
}

}  // namespace

namespace c10::cuda {

struct CUDAStream {
  Stream wrapped;
  CUstream_st* stream() const;
};

CUstream_st* CUDAStream::stream() const {
  return wrapped.id() == current_id ? current_handle : nullptr;
}

CUDAStream getCurrentCUDAStream(DeviceIndex device) {
  return {Stream(Stream::UNSAFE, Device(DeviceType::CUDA, device), current_id)};
}

namespace CUDACachingAllocator {
std::atomic<void*> allocator;
}

}  // namespace c10::cuda

extern "C" {

const char* last_message() {
  return message.c_str();
}

void set_stream(c10::StreamId id, CUstream_st* handle) {
  current_id = id;
  current_handle = handle;
}

int allocate(void* (*hook)(std::size_t, int, CUstream_st*), std::size_t size, int device,
             void** pointer) {
  return translated([&] { *pointer = hook(size, device, current_handle); });
}

int record_stream(void (*hook)(void*, CUstream_st*), void* pointer, CUstream_st* stream) {
  return translated([&] { hook(pointer, stream); });
}

int reset(void (*hook)()) {
  return translated(hook);
}

int set_fraction(void (*hook)(double, int), double fraction, int device) {
  return translated([&] { hook(fraction, device); });
}

int base_of(void* (*hook)(void*, std::size_t*), void* pointer, void** base, std::size_t* size) {
  return translated([&] { *base = hook(pointer, size); });
}

int begin_pool(void (*hook)(int, PoolId, Filter), int device, const PoolId* id,
               bool (*filter)(CUstream_st*)) {
  return translated([&] { hook(device, *id, filter); });
}

int name_pool(void (*hook)(int, PoolId), int device, const PoolId* id) {
  return translated([&] { hook(device, *id); });
}
}
