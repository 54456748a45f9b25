#include "tiers/store/slot_fences.hpp"

#include "base/text.hpp"
#include "base/undo.hpp"
#include "tenure/error.hpp"

namespace tenure::store {

void SlotFences::require_no_capture(Stream stream) const {
  if (is_capturing(place_, stream)) {
    throw Error(ErrorCode::operation_failed, "stream " + to_hex(stream.handle) +
                                                 " is capturing a graph, so a block store cannot "
                                                 "order its work");
  }
}

void SlotFences::note_write(Slot slot, Stream stream) {
  if (streams_.has_device()) {
    require_no_capture(stream);
    const std::lock_guard lock(mutex_);
    work_[slot].write = streams_.record(stream);
  }
}

void SlotFences::note_read(Slot slot, Stream stream) noexcept {
  if (streams_.has_device()) {
    const std::lock_guard lock(mutex_);
    const Mark read = streams_.record(stream);
    if (!succeeds([&] { streams_.join(work_[slot].reads, read); })) {
      streams_.drain();
    }
  }
}

bool SlotFences::have_passed(Slot slot) {
  if (!streams_.has_device()) {
    return true;
  }
  const std::lock_guard lock(mutex_);
  const auto found = work_.find(slot);
  return found == work_.end() || has_finished(found->second);
}

bool SlotFences::have_all_passed() {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(work_, [&](const auto& slot) { return has_finished(slot.second); });
}

bool SlotFences::has_finished(const Work& work) {
  streams_.begin_attempt();
  return streams_.query(work.write) &&
         work.reads.all([&](Mark read) { return streams_.query(read); });
}

// A writer has the slot to itself, and a reader looks only at the write, so what they wait for does
// not change while the mutex is unlocked.
void SlotFences::wait(Slot slot, const std::optional<Stream>& stream, bool writes) {
  if (!streams_.has_device()) {
    return;
  }
  std::unique_lock lock(mutex_);
  const auto found = work_.find(slot);
  if (found == work_.end()) {
    return;
  }
  if (stream && !streams_.host_visible()) {
    require_no_capture(*stream);
  }
  const auto wait_for = [&](Mark mark) {
    streams_.begin_attempt();
    if (streams_.try_order(mark, stream ? streams_.consumer(*stream) : Consumer{})) {
      return true;
    }
    if (const std::optional<HostWait> host_wait = streams_.host_wait(mark)) {
      lock.unlock();
      host_wait->run(place_);
      lock.lock();
      streams_.note_host_wait(*host_wait);
    }
    return true;
  };
  const Work& work = found->second;
  wait_for(work.write);
  if (writes) {
    work.reads.all(wait_for);
    work_.erase(slot);
  }
}

}  // namespace tenure::store
