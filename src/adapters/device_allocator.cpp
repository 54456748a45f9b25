#include "adapters/device_allocator.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <string>
#include <utility>

#include "adapters/default_limit.hpp"
#include "adapters/out_of_memory.hpp"
#include "adapters/tensors/movable_tensors.hpp"
#include "base/undo.hpp"
#include "c_api/handle.hpp"

namespace tenure::adapters {
namespace {

std::atomic<DeviceAllocator::Opener> device_opener = nullptr;
std::array<std::atomic<DeviceAllocator*>, DeviceAllocator::max_devices> open_devices{};

Allocation private_allocation(Range range) noexcept {
  return {reinterpret_cast<void*>(range.offset), range.size, true};
}

}  // namespace

DeviceAllocator::DeviceAllocator(int device, tenure_allocator& handle)
    : device_(device),
      allocator_(handle.allocator),
      pointers_(MovableTensors::open(device, handle)),
      tensors_(MovableTensors::find(device)),
      limit_(allocator_, has_default_limit(device)),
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

// Only an offloader has a default limit.
Allocation DeviceAllocator::allocate_unusual(std::size_t size, Stream stream, StreamUse use,
                                             bool may_be_private) {
  if (tensors_ != nullptr) {
    refresh_device_limit(device_, size);
  }
  if (private_pools_.any_scope() && use != StreamUse::unordered) {
    if (!may_be_private) {
      private_pools_.note_stream(stream);
    } else if (const std::optional<Range> range = allocate_private(size, stream)) {
      return private_allocation(*range);
    }
  }
  // An offloader never refuses, and would move tensors while private pools have memory to spare.
  if (tensors_ != nullptr && private_pools_.may_spare_memory() && !fits_near(size)) {
    if (const auto range =
            may_be_private ? private_pools_.try_borrow(size, stream) : std::nullopt) {
      return private_allocation(*range);
    }
    if (private_pools_.any_newly_released()) {
      private_pools_.reclaim();
    }
  }
  const Allocation allocation = allocate_or_reclaim(size, stream, use, may_be_private);
  if (use == StreamUse::external && tensors_ != nullptr) {
    tensors_->leave_in_place(allocation.pointer);  // it is followed by its address from here on
  }
  return allocation;
}

bool DeviceAllocator::fits_near(std::size_t size) const {
  const Allocator& near = allocator_->policy();
  return near.stats().live_bytes + size <= near.capacity();
}

Allocation DeviceAllocator::retry(std::size_t size, Stream stream, StreamUse use,
                                  bool may_be_private, const OutOfMemory& error) {
  if (const auto range = may_be_private ? private_pools_.try_borrow(size, stream) : std::nullopt) {
    return private_allocation(*range);
  }
  try {
    // Another thread that ran out may have been first to reclaim.
    if (!private_pools_.reclaim() && !private_pools_.has_given_back()) {
      throw error;
    }
    return {streams_.allocate(size, stream, use), size};
  } catch (const OutOfMemory& last) {
    std::string message = last.what() + limit_.describe_charge();
    if (const std::size_t free = private_pools_.free_bytes(); free != 0) {
      message +=
          ". " + format_size(free) + " of the live bytes are free inside graphs and MemPools";
    }
    throw_with_advice({last.code(), message}, *allocator_);
  }
}

// A private pool's blocks never overflow, so under offloading other blocks make room for them. An
// evicted block may share its physical handle, so that takes more room each time.
std::optional<Range> DeviceAllocator::allocate_private(std::size_t size, Stream stream) {
  bool may_retry = true;
  for (std::size_t room = 0;; room = std::max(size, 2 * room)) {
    try {
      return private_pools_.allocate(size, stream);
    } catch (const OutOfMemory&) {
      if (!may_retry && tensors_ == nullptr) {
        throw;
      }
      if (!may_retry) {
        return allocate_past_default_limit(size, stream);
      }
    }
    may_retry =
        tensors_ != nullptr && (room == 0 || tensors_->scheduler().try_make_room(room, stream));
    trim();
  }
}

// The default limit leaves a margin, which is better spent than the program ended. It comes down
// again by itself.
std::optional<Range> DeviceAllocator::allocate_past_default_limit(std::size_t size, Stream stream) {
  limit_.reapply();
  try {
    return private_pools_.allocate(size, stream);
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(error.code(), std::string(error.what()) +
                                        ". The memory of a graph or a MemPool is never offloaded, "
                                        "and nothing moves during a capture");
  }
}

void DeviceAllocator::mark_used(const void* pointer, Stream stream) {
  if (!private_pools_.try_mark_used(reinterpret_cast<Address>(pointer), stream)) {
    pointers_.mark_used(pointer, stream);
  }
}

SegmentAllocator DeviceAllocator::adopt(SegmentAllocator allocator) {
  return [this, allocator = std::move(allocator)](std::size_t size) -> std::shared_ptr<void> {
    std::shared_ptr<void> charge = limit_.charge(size);
    std::shared_ptr<void> segment = allocator(size);
    if (!segment) {
      return nullptr;
    }
    if (tensors_ != nullptr) {
      tensors_->leave_in_place(segment.get());  // it may have come from here, by way of RMM
    }
    void* const pointer = segment.get();
    using Owner = std::pair<std::shared_ptr<void>, std::shared_ptr<void>>;
    return {std::make_shared<Owner>(std::move(charge), std::move(segment)), pointer};
  };
}

// If the allocator cannot trim, as during a capture, nothing goes back and the program goes on.
std::size_t DeviceAllocator::trim() {
  private_pools_.reclaim();
  streams_.flush_deferred();
  return c_api::result_or(std::size_t{0}, [&] { return allocator_->trim(); });
}

void DeviceAllocator::set_limit(std::size_t limit) {
  streams_.flush_deferred();
  limit_.set(limit);
}

}  // namespace tenure::adapters
