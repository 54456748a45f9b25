#include "adapters/device_allocator.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <string>

#include "adapters/default_limit.hpp"
#include "adapters/out_of_memory.hpp"
#include "adapters/tensors/movable_tensors.hpp"
#include "base/undo.hpp"
#include "c_api/handle.hpp"

namespace tenure::adapters {
namespace {

std::atomic<DeviceAllocator::Opener> device_opener = nullptr;
std::array<std::atomic<DeviceAllocator*>, DeviceAllocator::max_devices> open_devices{};

std::size_t limit_of(Allocator& allocator) {
  const auto* const pool = dynamic_cast<const Pool*>(&allocator.policy());
  return pool != nullptr ? pool->pool_stats().limit_bytes : unlimited;
}

}  // namespace

DeviceAllocator::DeviceAllocator(int device, tenure_allocator& handle)
    : device_(device),
      allocator_(handle.allocator),
      pointers_(MovableTensors::open(device, handle)),
      spec_limit_(limit_of(*allocator_)),
      streams_({Kind::cuda, device}, allocator_, pointers_),
      private_pools_(allocator_, streams_) {}

void DeviceAllocator::set_opener(Opener opener) noexcept {
  device_opener = opener;
}

DeviceAllocator* DeviceAllocator::find(int device) noexcept {
  DeviceAllocator* const found =
      device >= 0 && device < max_devices ? open_devices[device].load() : nullptr;
  return found != nullptr && !found->fork_guard_.inherited() ? found : nullptr;
}

DeviceAllocator& DeviceAllocator::open(int device) {
  if (DeviceAllocator* const found = find(device)) [[likely]] {
    return *found;
  }
  if (device < 0 || device >= max_devices || device_opener == nullptr) {
    throw Error(ErrorCode::not_found, "no adapter serves CUDA device " + std::to_string(device));
  }
  if (std::any_of(open_devices.begin(), open_devices.end(), [](const DeviceAllocator* each) {
        return each != nullptr && each->fork_guard_.inherited();
      })) {
    throw Error(ErrorCode::not_accessible,
                "CUDA cannot be used in a child that was forked after its parent used it");
  }
  std::array<char, 2048> reason{};
  tenure_allocator* const handle = device_opener.load()(device, reason.data(), reason.size());
  if (handle == nullptr) {
    throw Error(ErrorCode::invalid_configuration, reason.data());
  }

  // Several threads may get here with the same handle. The first to publish its object wins.
  std::unique_ptr<DeviceAllocator> made(new DeviceAllocator(device, *handle));
  DeviceAllocator* winner = nullptr;
  return open_devices[device].compare_exchange_strong(winner, made.get()) ? *made.release()
                                                                          : *winner;
}

void* DeviceAllocator::allocate(std::size_t size, Stream stream, StreamUse use) {
  const std::optional<PoolId> scope =
      use != StreamUse::unordered ? private_pools_.route(stream) : std::nullopt;
  refresh_device_limit(device_, size);
  void* const pointer = allocate_with_advice(
      *allocator_, [&] { return streams_.allocate(round_size(size), stream, use); });
  // Both are followed by address from here on.
  if (scope || use == StreamUse::external) [[unlikely]] {
    if (MovableTensors* const tensors = MovableTensors::find(device_)) {
      tensors->leave_in_place(pointer);
    }
  }
  if (scope) {
    Undo undo([&] { free(pointer, stream); });
    private_pools_.add_block(pointer, *scope);
    undo.dismiss();
  }
  return pointer;
}

// If the heap has no room to defer the free, the block stays live, which is safe.
void DeviceAllocator::free(void* pointer, Stream stream) noexcept {
  succeeds([&] {
    if (pointer != nullptr && !private_pools_.keep_for_graph(pointer)) {
      streams_.free(pointer, stream);
    }
  });
}

void DeviceAllocator::mark_used(const void* pointer, Stream stream) {
  private_pools_.route(stream);
  pointers_.mark_used(pointer, stream);
}

// If the allocator cannot trim, as during a capture, nothing goes back and the program goes on.
std::size_t DeviceAllocator::trim() {
  streams_.flush_deferred();
  return c_api::result_or(std::size_t{0}, [&] { return allocator_->trim(); });
}

void DeviceAllocator::set_limit(std::size_t limit) {
  streams_.flush_deferred();
  as_pool(allocator_)->set_limit(std::min(limit, spec_limit_));
}

}  // namespace tenure::adapters
