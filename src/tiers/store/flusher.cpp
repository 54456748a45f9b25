#include "tiers/store/flusher.hpp"

namespace tenure::store {
namespace {

std::string counted(std::size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

Error tier_error(const TierState& tier, const std::string& before, const std::string& after) {
  return {tier.shared ? ErrorCode::transport : ErrorCode::io,
          before + tier.title() + tier.traits.location + after};
}

}  // namespace

// The local tiers come first, so that they are durable however long a server takes.
void Flusher::flush(Call& call) {
  const std::uint64_t ticket = tiers_.last_ticket();
  checks_.note_flush(ticket);
  PerTier<Report> reports(tiers_);
  std::optional<Error> failure;  // one tier's does not keep the others from being flushed
  for (const TierStack::Tiers group : {tiers_.local(), tiers_.shared()}) {
    for (TierState* tier : group) {
      try {
        flush_tier(call, *tier, ticket, reports[*tier]);
      } catch (const Error& error) {
        if (monitor_.reached(Monitor::Phase::stopping)) {
          throw;
        }
        failure = !failure
                      ? error
                      : Error(failure->code(), std::string(failure->what()) + "; " + error.what());
      }
    }
  }
  const auto is_busy = [&](TierState* tier) { return is_pending(*tier, ticket, Scope::all); };
  while (std::ranges::any_of(tiers_.all(), is_busy) &&
         std::ranges::none_of(tiers_.all(), [&](TierState* tier) { return is_stuck(*tier); })) {
    call.pause();
  }
  // Nothing counts as reported before here, since an interrupt would tell the caller none of it.
  for (TierState* tier : tiers_.all()) {
    reported_[*tier] = std::max(reported_[*tier], reports[*tier].failures);
    if (reports[*tier].size_limit) {
      tier->size_limit.reset();
    }
  }
  reported_ticket_ = std::max(reported_ticket_, ticket);
  checks_.start_round();
  if (failure) {
    throw Error(*failure);
  }
}

void Flusher::flush_tier(Call& call, TierState& tier, std::uint64_t ticket, Report& report) {
  drain(call, tier, ticket, "the latest writes");
  tier.table.widen();
  reclaimer_.retry_failed(tier);
  backlog_.retry_failed(tier);
  drain(call, tier, ticket, "the latest writes");
  const std::size_t failures = tier.failures;
  const std::size_t writes = backlog_.failed(tier) + (failures - reported_[tier]);
  // In a local tier each failed write brings an erasure of its slot, which is not worth a mention.
  const std::size_t erasures = tier.shared || writes == 0 ? reclaimer_.failed(tier) : 0;
  const std::string cause = ": " + tier.stats.last_error;
  sync(call, tier, &TierBackend::flush);
  report.failures = failures;
  if (writes != 0 || erasures != 0) {
    throw tier_error(tier,
                     (writes != 0 ? counted(writes, "write") : "") +
                         (writes != 0 && erasures != 0 ? " and " : "") +
                         (erasures != 0 ? counted(erasures, "erasure") : "") + " did not reach ",
                     cause);
  }
  if (const std::optional<std::string>& limit = tier.size_limit) {
    report.size_limit = true;
    throw tier_error(tier, "", " cannot grow to its size, and evicts blocks instead: " + *limit);
  }
}

// This waits for the writes too: a disk may still have a block in a slot that it was evicted from,
// and whose next write is queued.
void Flusher::await_erasures(Call& call, TierState& tier, std::uint64_t ticket) {
  reclaimer_.retry_failed(tier);
  drain(call, tier, ticket, "an erasure");
  if (const std::size_t failed = reclaimer_.failed(tier); failed != 0) {
    throw tier_error(tier, counted(failed, "erasure") + " did not reach ",
                     ": " + tier.stats.last_error);
  }
}

bool Flusher::is_pending(const TierState& tier, std::uint64_t ticket, Scope scope) noexcept {
  const auto is_in_reach = [&](const Job& write) {
    const TierState* from = tiers_.source_of(write.id, tier);
    return from == nullptr ||
           (from->in_memory() && !from->awaits_slow_load(from->table.find(write.id)));
  };
  const auto is_due = [&](const Job& job) { return job.ticket <= ticket; };
  const auto counts = [&](const Job& write) {
    return is_due(write) && (scope == Scope::all || write.dirty) &&
           (scope != Scope::dirty_in_reach || is_in_reach(write));
  };
  const auto has_relay = [&](const TierState* from) {
    return from->loads.has([&](const Job& load) { return load.to == &tier && counts(load); });
  };
  return tier.writes.has(is_due) || (scope == Scope::all && tier.loads.has(is_due)) ||
         std::ranges::any_of(checks_.pending(tier), is_due) ||
         std::ranges::any_of(backlog_.deferred(tier), counts) ||
         (tier.relays != 0 && std::ranges::any_of(tiers_.local(), has_relay));
}

// How long the tier may make no progress. A shared tier's calls have timeouts of their own, and
// someone who has pressed Ctrl-C wants to leave.
Duration Flusher::time_limit(const TierState& tier) const noexcept {
  const StoreOptions& options = tiers_.options();
  if (monitor_.common.interrupts.any_wait &&
      (exiting_ || monitor_.reached(Monitor::Phase::closing))) {
    return options.stall / 4;
  }
  return tier.shared ? Duration::max() : std::max(options.timeout, options.stall);
}

bool Flusher::is_stuck(TierState& tier) noexcept {
  const Duration limit = time_limit(tier);
  return !tier.in_memory() && (tier.writes.is_stuck_for(limit) || tier.loads.is_stuck_for(limit));
}

// Waits for the writes and erasures. Throws if the tier is stuck, or a disk that has to supply it.
void Flusher::drain(Call& call, TierState& tier, std::uint64_t ticket, const std::string& what) {
  while (is_pending(tier, ticket, Scope::dirty)) {
    if (const Duration limit = time_limit(tier); tier.writes.is_stuck_for(limit)) {
      throw tier_error(tier, what + " did not reach ",
                       ": it made no progress in " + std::to_string(limit.count()) + " ms");
    }
    for (TierState* disk : tiers_.local()) {
      if (tier.shared && is_stuck(*disk) && !is_pending(tier, ticket, Scope::dirty_in_reach)) {
        throw tier_error(tier, what + " did not reach ",
                         ": they are on " + disk->title() + ", which makes no progress");
      }
    }
    call.pause();
  }
}

// The kernel reports no progress within an fdatasync, so all of one must fit the time limit.
void Flusher::sync(Call& call, TierState& tier, std::function<void(TierBackend&)> function) {
  const auto started = tier.start_call(std::move(function));
  while (!started->done) {
    if (const Duration limit = time_limit(tier);
        tier.is_local() && tier.calls.is_stuck_for(limit)) {
      throw tier_error(tier, "a flush of ",
                       " made no progress in " + std::to_string(limit.count()) + " ms");
    }
    call.pause();
  }
  if (started->error) {
    std::rethrow_exception(started->error);
  }
}

}  // namespace tenure::store
