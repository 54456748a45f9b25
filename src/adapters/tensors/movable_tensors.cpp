#include "adapters/tensors/movable_tensors.hpp"

#include <array>
#include <mutex>
#include <utility>

#include "adapters/tensors/observation.hpp"
#include "c_api/handle.hpp"
#include "core/refusals.hpp"

namespace tenure::adapters {
namespace {

std::array<std::atomic<MovableTensors*>, MovableTensors::max_devices + 1> offloading_places{};

Address address_of(const void* pointer) noexcept {
  return reinterpret_cast<Address>(pointer);
}

}  // namespace

MovableTensors::MovableTensors(int device, std::shared_ptr<Allocator> allocator,
                               const Offloader& offloader)
    : device_(device),
      allocator_(std::move(allocator)),
      scheduler_(offload::Scheduler::of(offloader)) {}

// Several threads may get here with the same handle. The first to publish its object wins.
PointerAllocator& MovableTensors::open(int device, tenure_allocator& handle) {
  const Offloader* const offloader = offload::find_offloader(*handle.allocator);
  if (offloader == nullptr) {
    return *handle.pointers;
  }
  std::unique_ptr<MovableTensors> made(new MovableTensors(device, handle.allocator, *offloader));
  for (int highest = host;
       highest < device && !highest_device_.compare_exchange_weak(highest, device);) {
  }
  MovableTensors* winner = nullptr;
  return offloading_places[device + 1].compare_exchange_strong(winner, made.get()) ? *made.release()
                                                                                   : *winner;
}

MovableTensors* MovableTensors::find(int device) noexcept {
  MovableTensors* const found =
      device >= host && device < max_devices ? offloading_places[device + 1].load() : nullptr;
  return found != nullptr && (device == host || found->fork_depth_ == fork_depth()) ? found
                                                                                    : nullptr;
}

void* MovableTensors::try_allocate(std::size_t size, Stream stream) {
  const bool is_large = size >= scheduler_.min_size();
  const bool may_move = !is_large || Observation::get().covers_allocation(*this, size);
  void* const pointer = allocator_->try_allocate(size, stream).pointer();
  // Another thread may have suspended the observation meanwhile, and missed this block.
  if (!may_move || (is_large && !Observation::get().is_on())) {
    leave_in_place(pointer);
  }
  return pointer;
}

std::size_t MovableTensors::free(void* pointer, Stream stream) noexcept {
  const offload::Scheduler::Found found = scheduler_.find(address_of(pointer));
  if (found.owner) {
    const Address storage = address_of(static_cast<StorageOwner&>(*found.owner).storage());
    const std::lock_guard guard(lock_);
    by_storage_.remove(storage);
  }
  return found.size != 0 && allocator_->free(found.id, stream) ? found.size : 0;
}

std::size_t MovableTensors::size_of(const void* pointer) const noexcept {
  return scheduler_.find(address_of(pointer)).size;
}

void MovableTensors::mark_used(const void* pointer, Stream stream) {
  const offload::Scheduler::Found found = scheduler_.find(address_of(pointer));
  if (found.size == 0) {
    throw not_live(*allocator_, address_of(pointer));
  }
  allocator_->mark_used(found.id, stream);
}

MovableTensors::Lookup MovableTensors::look_up(const TorchOffloadShim& shim, void* storage) {
  const std::lock_guard guard(lock_);
  if (const offload::BlockRef& known = by_storage_[address_of(storage)]) {
    return {known};
  }
  void* const pointer = shim.own_address(storage);
  const offload::Scheduler::Found found = scheduler_.find(address_of(pointer));
  if (!found.managed || found.owner || found.stays) {
    return {};
  }
  by_storage_.insert(address_of(storage), found.managed);
  Undo undo([&] { by_storage_.remove(address_of(storage)); });
  scheduler_.set_owner(*found.managed,
                       std::make_shared<StorageOwner>(shim, device_, storage, pointer));
  undo.dismiss();
  return {found.managed, true};
}

void MovableTensors::leave_in_place(const void* pointer) noexcept {
  if (const offload::BlockRef block = scheduler_.find(address_of(pointer)).managed) {
    scheduler_.leave_in_place(*block, false);
  }
}

void MovableTensors::leave_storage_in_place(const TorchOffloadShim& shim, void* storage) noexcept {
  const std::lock_guard guard(lock_);
  if (const offload::BlockRef& block = by_storage_[address_of(storage)]) {
    scheduler_.leave_in_place(*block, true);
  } else {
    leave_in_place(shim.own_address(storage));
  }
}

void MovableTensors::leave_all_in_place() {
  for (const offload::Scheduler::Found& found : scheduler_.managed_blocks()) {
    scheduler_.leave_in_place(*found.managed, false);
    if (found.owner) {
      with_owner(*found.owner, [&] { scheduler_.leave_in_place(*found.managed, true); });
    }
  }
}

}  // namespace tenure::adapters
