#include "offload/mover.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "core/device.hpp"

namespace tenure::offload {

Mover::Mover(std::shared_ptr<Allocator> near, std::shared_ptr<Source> far, BlockTable& table,
             IdleBlocks& idle, const UseHistory& history)
    : near_(std::move(near)),
      place_(near_->place()),
      far_(FarMemory::open(place_, std::move(far))),
      traits_(far_->traits()),
      table_(table),
      idle_(idle),
      history_(history) {}

Mover::~Mover() {
  if (side_stream_) {
    device_of(place_)->destroy_stream(*side_stream_);
  }
}

std::size_t Mover::near_size(std::size_t size) const noexcept {
  return align_up(size, traits_.alignment);
}

// Padding every block would push a job that just fits over its limit.
Block Mover::try_allocate_near(std::size_t size, std::size_t alignment, Stream stream) const {
  const Block exact = near_->try_allocate(size, stream);
  if (exact.address % alignment == 0) {
    return exact;
  }
  near_->free(exact, stream);
  return near_->try_allocate(size + alignment, stream);
}

Region Mover::near_region(const ManagedBlock& block) const noexcept {
  return {place_, block.near_address, near_size(block.size)};
}

void Mover::set_near(ManagedBlock& block, Block near) noexcept {
  block.near = near;
  block.near_address = align_up(near.address, traits_.alignment);
  near_bytes_ += near_size(block.size);
}

bool Mover::try_allocate_far(ManagedBlock& block) {
  block.far = far_->try_allocate(near_size(block.size));
  stats.far_bytes += block.far ? block.size : 0;
  stats.peak_far_bytes = std::max(stats.peak_far_bytes, stats.far_bytes);
  return block.far != nullptr;
}

void Mover::free_near(ManagedBlock& block, Stream stream) noexcept {
  near_->free(std::exchange(block.near, {}), stream);
  near_bytes_ -= near_size(block.size);
}

void Mover::free_far(ManagedBlock& block) noexcept {
  block.far = nullptr;
  stats.far_bytes -= block.size;
}

bool Mover::try_overflow(ManagedBlock& block, Stream stream) {
  if (!try_allocate_far(block)) {
    return false;
  }
  Undo undo([&] { free_far(block); });
  block.is_far = true;
  begin_use(block, Access::write, stream);
  undo.dismiss();
  count_overflow(block);
  return true;
}

Work Mover::queue_on(Work& link, std::size_t size) const noexcept {
  return link = std::max(link, history_.now()) + size * work_per_byte();
}

bool Mover::has_capturing_user(const ManagedBlock& block) const {
  return std::any_of(block.users.begin(), block.users.end(),
                     [&](Stream user) { return is_capturing(user); });
}

bool Mover::try_start_copy_out(ManagedBlock& block) {
  if (has_capturing_user(block) || !try_allocate_far(block)) {
    return false;
  }
  Undo undo([&] { free_far(block); });
  block.transfer = far_->copy_out(block.far, near_region(block), block.users);
  undo.dismiss();
  block.copied_by = queue_on(out_busy_until_, block.size);
  stats.moved_out_bytes += block.size;
  stats.disk_written_bytes += traits_.on_disk ? block.size : 0;
  idle_.file(block);
  return true;
}

void Mover::start_copy_in(ManagedBlock& block, Block near, Stream stream) {
  set_near(block, near);
  Undo undo([&] { free_near(block, stream); });
  std::vector<Stream> after = block.users;
  if (!block.has_user(stream)) {
    after.push_back(stream);
  }
  block.transfer = far_->copy_in(near_region(block), block.far, after);
  undo.dismiss();
  block.copied_by = queue_on(in_busy_until_, block.size);
  arriving_bytes_ += block.size;
  stats.moved_in_bytes += block.size;
  idle_.file(block);
}

// The host runs ahead of a device, so asking the device would say nothing about the moment at which
// its stream gets here, and would make the pool's layout depend on timing.
bool Mover::is_copied(const ManagedBlock& block) const noexcept {
  return !block.transfer || (traits_.stream_ordered ? history_.now() >= block.copied_by
                                                    : block.transfer->is_finished());
}

void Mover::switch_to_copy(ManagedBlock& block, Stream stream) {
  // Each user may go on at the new address unannounced, and may not be done with the old one.
  for (const Stream user : block.users) {
    if (traits_.stream_ordered && user != stream) {
      if (!block.is_far) {
        Fence::record(place_, user).hold(place_, stream);
      }
      if (block.transfer) {
        block.transfer->wait(user);
      }
    }
  }
  block.arrival = block.is_far ? Fence::record(place_, stream) : Fence();
  const Address before = block.address();
  block.transfer = nullptr;
  block.is_far = !block.is_far;
  block.has_overflowed = false;
  table_.note_switch(before, block.address());
  if (block.owner) {
    block.owner->set_address(block.address(), block.is_far);
  }
  if (block.is_far) {
    free_near(block, stream);
  } else {
    arriving_bytes_ -= block.size;
  }
  idle_.file(block);
}

void Mover::discard_copy(ManagedBlock& block, Stream stream) noexcept {
  if (!block.has_copy()) {
    return;
  }
  if (const std::shared_ptr<Transfer> transfer = std::exchange(block.transfer, nullptr)) {
    transfer->cancel(stream);
    if (traits_.stream_ordered && !block.is_far) {
      // Any stream that uses the block next may write to it.
      for (const Stream user : block.users) {
        transfer->cancel(user);
      }
    }
  }
  if (block.is_far) {
    arriving_bytes_ -= block.size;
    free_near(block, stream);
  } else {
    free_far(block);
  }
  idle_.file(block);
}

// A capturing stream cannot wait for work outside its graph, so the host does.
template <typename Wait>
void Mover::order(Stream stream, Wait wait) {
  const Stream waiting = is_capturing(stream) ? side_stream() : stream;
  wait(waiting);
  if (waiting != stream) {
    synchronize(place_, waiting);
  }
}

void Mover::wait_for_arrival(const ManagedBlock& block, Stream stream) {
  if (block.arrival.recorded() && !block.has_user(stream)) {
    order(stream, [&](Stream waiting) { block.arrival.hold(place_, waiting); });
  }
}

void Mover::begin_use(ManagedBlock& block, Access access, Stream stream) {
  if (block.is_far) {
    order(stream, [&](Stream waiting) { block.far->begin_use(waiting); });
  }
  wait_for_arrival(block, stream);
  if (access == Access::write) {
    discard_copy(block, stream);
  }
}

void Mover::count_overflow(ManagedBlock& block) noexcept {
  if (block.is_far && !std::exchange(block.has_overflowed, true)) {
    stats.overflow_bytes += block.size;
  }
}

void Mover::note_touched(ManagedBlock& block) noexcept {
  discard_copy(block, block.any_user());
  if (block.is_far) {
    succeeds([&] { block.far->begin_use(block.any_user()); });
  }
}

void Mover::leave_in_place(ManagedBlock& block, bool touched) noexcept {
  block.stays = true;
  if (touched) {
    note_touched(block);
  }
  discard_copy(block, block.any_user());
  idle_.file(block);
}

bool Mover::is_per_thread(Stream stream) const noexcept {
  return traits_.stream_ordered && device_of(place_)->is_per_thread(stream);
}

// A stream of our own takes over what the retiring one has queued.
void Mover::replace_user(ManagedBlock& block, Stream retiring) {
  if (block.has_user(retiring)) {
    const Stream heir = side_stream();
    Fence::record(place_, retiring).hold(place_, heir);
    std::erase(block.users, retiring);
    block.add_user(heir);
  }
}

void Mover::free(ManagedBlock& block, Stream stream) noexcept {
  block.is_live = false;
  idle_.remove(block);
  discard_copy(block, stream);
  if (block.is_far) {
    for (const Stream user : block.users) {
      // It may be another thread's, which only a wait for the device covers.
      is_per_thread(user) ? wait_out(place_) : block.far->mark_used(user);
    }
    block.far->mark_used(stream);
    free_far(block);
  } else {
    for (const Stream user : block.users) {
      if (traits_.stream_ordered && user != stream &&
          !succeeds([&] { near_->mark_used(block.near, user); })) {
        wait_out(place_);
      }
    }
    free_near(block, stream);
  }
}

Stream Mover::side_stream() {
  if (Device* const device = device_of(place_); device != nullptr && !side_stream_) {
    side_stream_ = device->create_stream();
  }
  return side_stream_.value_or(Stream{});
}

}  // namespace tenure::offload
