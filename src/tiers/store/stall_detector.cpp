#include "tiers/store/stall_detector.hpp"

#include "tiers/store/job_runner.hpp"

namespace tenure::store {
namespace {

void mark_slots_slow(const Job& load) noexcept {
  if (!load.cancelled) {
    load.from->table.mark_slow(load.from_slot);
  }
  if (!load.cancelled && load.kind == Job::Kind::copy) {
    load.to->table.mark_slow(load.to_slot);
  }
}

bool has_slow_source(const Job& job) noexcept {
  return job.pinned && job.from->awaits_slow_load(job.from_slot);
}

}  // namespace

// A deferred write may wait for another size to let go of its room, and only that size's own
// workers hear when it does.
bool StallDetector::detect() noexcept {
  const std::vector<StallDetector*>& all = monitor_.common.stall_detectors;
  bool found = false;
  for (StallDetector* size : all) {
    found = size->detect_own() || found;
    if (all.size() > 1) {
      size->monitor_.wake_workers();
    }
  }
  return found;
}

bool StallDetector::detect_own() noexcept {
  if (monitor_.reached(Monitor::Phase::stopping)) {
    return false;
  }
  const Duration limit = std::min(tiers_.options().stall, tiers_.options().timeout);
  bool found = false;
  for (TierState* tier : tiers_.local()) {
    if (tier->may_lag && !backlog_.is_behind(*tier) && tier->writes.is_stuck_for(limit)) {
      tier->writes.mark_stalled();
      shed_writes(*tier);
      found = true;
    }
    if (tier->may_lag && !tier->loads.is_stalled() && tier->loads.is_stuck_for(limit)) {
      tier->loads.mark_stalled();
      std::ranges::for_each(tier->loads.waiting, mark_slots_slow);
      tier->loads.for_each_running(mark_slots_slow);
      found = true;
    }
  }
  if (found) {
    propagate_slow_marks();
    monitor_.announce();
  }
  return found;
}

// Every write lets go of its source, except one whose slot the backend is reading directly.
void StallDetector::shed_writes(TierState& tier) noexcept {
  backlog_.note_stall(tier);
  tier.writes.for_each_running([&](Job& write) {
    if (write.kind != Job::Kind::copy) {
      return;
    }
    if (tier.table[write.to_slot].listed) {
      backlog_.defer(write);
    }
    write.dirty = false;
    tier.table.unlist(write.to_slot);
    tier.table.mark_slow(write.to_slot);
    write.zero_copy ? write.from->table.mark_slow(write.from_slot) : reclaimer_.unpin(write);
  });
  completions_.withdraw(tier.writes, [&](const Job& write) {
    backlog_.defer(write);
    return true;
  });
}

// A waiting copy from a slow slot makes its target slow too. An external tier runs its queue in
// order, so there such a copy would hold up the rest, and is withdrawn.
void StallDetector::propagate_slow_marks() noexcept {
  for (std::size_t hop = 0; hop < tiers_.all().size(); ++hop) {
    for (TierState* tier : tiers_.all()) {
      for (JobQueue* queue : {&tier->writes, &tier->loads}) {
        for (Job& job : queue->waiting) {
          if (has_slow_source(job) && job.to->in_memory()) {
            job.to->table.mark_slow(job.to_slot);
            queue->counted -= std::exchange(job.counted, false) ? 1 : 0;
          }
        }
      }
    }
  }
  for (TierState* tier : tiers_.all()) {
    if (!tier->in_memory()) {
      completions_.withdraw(tier->writes, has_slow_source);
    }
    for (Job& write : backlog_.deferred(*tier)) {
      if (has_slow_source(write)) {
        reclaimer_.unpin(write);
      }
    }
  }
}

bool StallDetector::cancel_a_prefetch(TierState& tier) noexcept {
  Job* latest = nullptr;
  const auto consider = [&](Job& load) {
    if (load.to == &tier && !load.cancelled && tier.awaits_slow_load(load.to_slot) &&
        tier.table[load.to_slot].holds == 0 &&
        (latest == nullptr || load.ticket > latest->ticket)) {
      latest = &load;
    }
  };
  for (TierState* from : tiers_.all()) {
    for (Batch& batch : from->loads.running) {
      for (Job& load : batch.jobs) {
        if (batch.phase == Batch::Phase::in_backend && !load.zero_copy) {
          consider(load);
        }
      }
    }
  }
  const Job* const latest_running = latest;
  for (TierState* from : tiers_.all()) {
    std::ranges::for_each(from->loads.waiting, consider);
  }
  std::ranges::for_each(tier.writes.waiting, consider);
  if (latest == nullptr) {
    return false;
  }
  const Slot slot = latest->to_slot;
  if (latest == latest_running) {
    latest->cancelled = true;
    completions_.finish_at_target(*latest, {});
  }
  const auto is_pointless = [&](const Job& job) {
    return (job.to == &tier && job.to_slot == slot) ||
           (job.pinned && job.from->table[job.from_slot].state == SlotState::failed && !job.dirty);
  };
  for (bool more = true; std::exchange(more, false);) {
    for (TierState* other : tiers_.all()) {
      more = completions_.withdraw(other->writes, is_pointless) || more;
      more = completions_.withdraw(other->loads, is_pointless) || more;
    }
  }
  monitor_.announce();
  return true;
}

}  // namespace tenure::store
