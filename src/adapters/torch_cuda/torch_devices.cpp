// The process's `TorchDevice`s, and the entry points that lead to them.
#include "adapters/torch_cuda/torch_devices.hpp"

#include <array>
#include <atomic>
#include <mutex>

#include "adapters/ipc/peers.hpp"
#include "adapters/ipc/shared_blocks.hpp"
#include "adapters/torch_cuda/torch_device.hpp"

namespace tenure::adapters {
namespace {

// Nothing here has a destructor, since static destructors free tensors.
std::atomic<const TorchCudaShim*> torch_shim = nullptr;
std::array<std::atomic<TorchDevice*>, DeviceAllocator::max_devices> devices_by_index{};
std::array<std::atomic<TorchDevice*>, DeviceAllocator::max_devices + 1> devices_by_age{};

std::mutex opening_mutex;  // a forked child cannot open a device, and so never takes it
bool is_tracing = false;

TorchDevice* find_device(int device) noexcept {
  TorchDevice* const found = device >= 0 && device < DeviceAllocator::max_devices
                                 ? devices_by_index[device].load(std::memory_order_acquire)
                                 : nullptr;
  return found != nullptr && !found->is_inherited() ? found : nullptr;
}

[[gnu::noinline]] TorchDevice& open_device(int device) {
  const TorchCudaShim* const shim = torch_shim;
  if (shim == nullptr) {
    throw Error(ErrorCode::operation_failed, "PyTorch has not initialised CUDA yet");
  }
  DeviceAllocator& allocator = DeviceAllocator::open(device);  // which may take the GIL
  const std::lock_guard guard(opening_mutex);
  if (TorchDevice* const found = find_device(device)) {
    return *found;
  }
  auto made = std::make_unique<TorchDevice>(allocator, *shim);
  if (shim->memory_fraction < 1) {
    made->set_memory_fraction(shim->memory_fraction);
  }
  made->set_tracing(is_tracing);
  allocator.private_pools().set_observer(*made);
  *std::find(devices_by_age.begin(), devices_by_age.end(), nullptr) = made.get();
  devices_by_index[device] = made.get();
  return *made.release();
}

TorchDevice& require_device(int device) {
  TorchDevice* const found = find_device(device);
  return found != nullptr ? *found : open_device(device);
}

// PyTorch names no device with a pointer. With several, the one that this thread used last is asked
// first, so that threads which each drive a GPU do not contend.
template <typename Predicate>
bool any_device(Predicate owns) {
  const auto ask = [&](std::size_t age) {
    TorchDevice* const device = devices_by_age[age].load(std::memory_order_acquire);
    return device != nullptr && !device->is_inherited() && owns(*device);
  };
  if (devices_by_age[1].load(std::memory_order_relaxed) == nullptr) [[likely]] {
    return ask(0);
  }
  thread_local std::size_t latest = 0;
  const std::size_t first = latest;
  if (ask(first)) {
    return true;
  }
  for (std::size_t age = 0; devices_by_age[age] != nullptr; ++age) {
    if (age != first && ask(age)) {
      latest = age;
      return true;
    }
  }
  return false;
}

}  // namespace

bool serves_torch_cuda() noexcept {
  return torch_shim != nullptr;
}

TorchStream current_torch_stream(int device) {
  return torch_shim.load()->current_stream(device);
}

void note_torch_block_moved(int device, void* from, void* to, bool is_far) noexcept {
  if (TorchDevice* const found = find_device(device)) {
    found->note_moved(from, to, is_far);
  }
}

TENURE_ADAPTERS_API void tenure_adapters_torch_cuda_attach(const TorchCudaShim* shim) {
  torch_shim = shim;
}

TENURE_ADAPTERS_API TorchCudaDevice* tenure_adapters_torch_cuda_device(int device, bool open) {
  return open ? &require_device(device) : find_device(device);
}

TENURE_ADAPTERS_API void* tenure_adapters_torch_cuda_allocate(int device, std::size_t size,
                                                              TorchStream stream) {
  return require_device(device).allocate(size, stream);
}

TENURE_ADAPTERS_API bool tenure_adapters_torch_cuda_free(void* pointer) noexcept {
  return any_device([pointer](TorchDevice& device) { return device.try_free(pointer); });
}

TENURE_ADAPTERS_API void tenure_adapters_torch_cuda_record_stream(void* pointer, void* stream) {
  any_device([&](TorchDevice& device) {
    return device.try_record_stream(pointer, Stream::from_pointer(stream));
  });
}

TENURE_ADAPTERS_API void tenure_adapters_torch_cuda_trace(bool on) {
  const std::lock_guard guard(opening_mutex);
  is_tracing = on;
  any_device([on](TorchDevice& device) {
    device.set_tracing(on);
    return false;
  });
}

TENURE_ADAPTERS_API bool tenure_adapters_torch_cuda_open_shared(const std::string& handle,
                                                                int device,
                                                                std::shared_ptr<void>& base) {
  if (!is_tenure_handle(handle)) {
    return false;
  }
  base = open_shared_block(handle, device);
  return true;
}

TENURE_ADAPTERS_API void tenure_adapters_torch_cuda_enable_peer(int device, int device_to_access) {
  enable_peer_access(device, device_to_access);
}

}  // namespace tenure::adapters
