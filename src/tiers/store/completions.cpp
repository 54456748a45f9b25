#include "tiers/store/completions.hpp"

namespace tenure::store {
namespace {

// Eviction is no cure where a full file system refuses even to overwrite a block.
bool found_no_room(const Job& job, const JobOutcome& outcome) noexcept {
  return !job.overwrites &&
         (outcome.result == IoResult::full || outcome.result == IoResult::capped);
}

}  // namespace

void Completions::finish(Job& job, const JobOutcome& outcome) noexcept {
  note_error(job, outcome);
  if (job.kind == Job::Kind::copy) {
    finish_copy(job, outcome);
  } else if (job.kind == Job::Kind::relay) {
    finish_relay(job, outcome);
  } else if (job.kind == Job::Kind::erase) {
    reclaimer_.finish_erasure(job, outcome.result == IoResult::done);
  } else if (job.kind == Job::Kind::call) {
    job.call->done = true;
  } else if (outcome.result == IoResult::missing) {  // a check has found that the block expired
    backlog_.defer(job);
  }
}

// A load that finds its slot corrupt because the block was erased meanwhile is no error.
void Completions::note_error(const Job& job, const JobOutcome& outcome) noexcept {
  const bool was_erased = job.pinned && outcome.culprit == job.from &&
                          outcome.result == IoResult::corrupt &&
                          !job.from->table[job.from_slot].listed;
  if (outcome.result != IoResult::done && outcome.result != IoResult::missing &&
      outcome.culprit != nullptr && !was_erased) {
    outcome.culprit->note_error(outcome.error);
    if (outcome.culprit->in_memory()) {
      ++memory_faults_;
      faulty_memory_ = outcome.culprit;
    }
  }
}

void Completions::finish_copy(Job& job, const JobOutcome& outcome) noexcept {
  if (outcome.result == IoResult::done) {
    job.from->stats.read_bytes += tiers_.options().block_size;
    job.to->stats.written_bytes += tiers_.options().block_size;
  } else if (found_no_room(job, outcome) && job.to->table[job.to_slot].listed) {
    backlog_.defer(job);
  } else {
    backlog_.note_failure(job);
  }
  finish_at_source(job, outcome);
  if (!job.cancelled) {
    finish_at_target(job, outcome);
  }
}

// A block that was erased during its relay goes no further.
void Completions::finish_relay(Job& job, const JobOutcome& outcome) noexcept {
  const bool goes_on = outcome.result == IoResult::done && job.from->table[job.from_slot].listed;
  finish_at_source(job, outcome);
  --job.to->relays;
  Job write = job;
  write.kind = Job::Kind::copy;
  write.layout = outcome.layout;
  if (!goes_on || !succeeds([&] { write.to->writes.push(write); })) {
    backlog_.note_failure(write);
  }
}

// Only a wrong checksum drops a local tier's copy, since a read error may be transient.
void Completions::finish_at_source(Job& job, const JobOutcome& outcome) noexcept {
  TierState& from = *job.from;
  const bool is_at_fault = outcome.result != IoResult::done && outcome.culprit == &from;
  if (from.shared && is_at_fault) {
    from.known_blocks.erase(job.id);
  } else if (from.shared) {
    checks_.mark_checked(from, job.id);
  } else if (job.pinned && from.is_local() && outcome.culprit == &from) {
    if (!is_at_fault || outcome.result == IoResult::failed) {
      from.table.set_suspect(job.from_slot, is_at_fault);
    } else if (from.table[job.from_slot].transfers > 1) {
      reclaimer_.drop_copy(from, job.from_slot, job.ticket);
    } else {
      from.table.unlist(job.from_slot);  // it is erased as it is unpinned
    }
  }
  reclaimer_.unpin(job);
}

void Completions::finish_at_target(const Job& job, const JobOutcome& outcome) noexcept {
  TierState& to = *job.to;
  const bool done = outcome.result == IoResult::done;
  if (done && !to.shared) {
    to.table.set_layout(job.to_slot, outcome.layout);
  }
  if (done && (job.replaces || to.is_local())) {
    reclaimer_.finish_erasure(job, true);
  }
  if (to.shared) {
    return;
  }
  if (found_no_room(job, outcome)) {
    to.note_no_room(job.to_slot, outcome);
  }
  to.table.end_transfer(job.to_slot);
  to.table.arrive(job.to_slot, done);
  reclaimer_.collect(to, job.to_slot, job.ticket);
}

}  // namespace tenure::store
