#include "tiers/slot_fences.hpp"

#include "base/undo.hpp"

namespace tenure {

SlotFences::~SlotFences() {
  for (const auto& [slot, work] : work_) {
    wait_out(work.write, place_);
    for (const auto& [id, fence] : work.reads) {
      wait_out(fence, place_);
    }
  }
}

void SlotFences::wait(const Fence& fence, std::optional<Stream> stream) const {
  if (stream && !place_.host_accessible()) {
    fence.hold(place_, *stream);
  } else {
    fence.synchronize();
  }
}

void SlotFences::note_write(Slot slot, Stream stream) {
  if (order_.queued()) {
    Fence fence = Fence::record(place_, stream);
    const std::lock_guard lock(mutex_);
    std::swap(work_[slot].write, fence);
  }
}

void SlotFences::note_read(Slot slot, Stream stream) noexcept {
  if (!order_.queued()) {
    return;
  }
  constexpr std::size_t many_streams = 16;
  constexpr std::uint64_t unknown = ~std::uint64_t{0};
  const Fence fence = order_.fence_at_free(stream);
  std::uint64_t id = unknown;
  succeeds([&] { id = order_.identify(stream); });
  const bool noted = succeeds([&] {
    const std::lock_guard lock(mutex_);
    auto& reads = work_[slot].reads;
    for (std::size_t i = reads.size(); i-- > 0;) {
      if ((id != unknown && reads[i].first == id) ||
          (reads.size() >= many_streams && reads[i].second.passed())) {
        std::swap(reads[i], reads.back());
        reads.pop_back();
      }
    }
    reads.emplace_back(id, fence);
  });
  if (!noted) {
    wait_out(fence, place_);
  }
}

void SlotFences::before_read(Slot slot, std::optional<Stream> stream) {
  if (!order_.queued()) {
    return;
  }
  std::unique_lock lock(mutex_);
  if (const auto found = work_.find(slot); found != work_.end()) {
    const Fence write = found->second.write;
    lock.unlock();
    wait(write, stream);
  }
}

// The caller has the slot to itself, so nobody changes its entry meanwhile.
void SlotFences::before_write(Slot slot, std::optional<Stream> stream) {
  if (!order_.queued()) {
    return;
  }
  std::unique_lock lock(mutex_);
  const auto found = work_.find(slot);
  if (found == work_.end()) {
    return;
  }
  const Work& work = found->second;
  lock.unlock();
  wait(work.write, stream);
  for (const auto& [id, fence] : work.reads) {
    wait(fence, stream);
  }
  lock.lock();
  work_.erase(slot);
}

}  // namespace tenure
