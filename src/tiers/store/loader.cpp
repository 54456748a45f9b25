#include "tiers/store/loader.hpp"

namespace tenure::store {

// Each round tries the next copy. It is a miss if none is left, or if other calls take the block
// away in every round. Only a fault of a tier in memory is an error.
Slot Loader::fetch(Call& call, TierState& to, const BlockId& id, LayoutDigest layout) {
  const auto source = [&]() -> const TierState* {
    const TierState* from = tiers_.source_of(id, to, call.avoided);
    return from != nullptr && is_only_buffered(*from, id) ? nullptr : from;
  };
  bool faulted = false;
  for (std::size_t round = 0; round <= tiers_.all().size(); ++round) {
    if (source() == nullptr) {
      lookup_.query_shared(call, id.space, {&id.key, 1}, 0, Need::required);
    }
    const TierState* from = source();
    if (from == nullptr) {
      return no_slot;
    }
    const Routed routed = promote(call, {.id = id, .to = &to, .layout = layout}, Need::required);
    if (routed == Routed::held || routed == Routed::busy) {
      holds_.throw_no_room(to);
    }
    const std::uint64_t faults = completions_.memory_faults();
    if (const Slot slot = holds_.hold_block(call, to, id); slot != no_slot) {
      if (to.table[slot].listed) {
        Undo undo([&] { holds_.release(to, slot); });
        router_.write_back(id, to.table.parent_of(slot), to, false);
        publisher_.await_write_back(call, id);
        undo.dismiss();
      }
      return slot;
    }
    faulted = completions_.memory_faults() != faults;
    if (!from->in_memory() && routed == Routed::there && !faulted) {
      call.avoided[from->number] = true;
    }
  }
  if (!faulted) {
    return no_slot;
  }
  throw Error(ErrorCode::operation_failed, "cannot bring block " + to_string(id.key) + " to " +
                                               to.title() + ": " +
                                               completions_.faulty_memory()->stats.last_error);
}

std::size_t Loader::prefetch(Call& call, TierState& to, const Blocks& blocks, Need need) {
  const std::span<const Key> keys = blocks.keys;
  std::vector<Slot> held;  // so that the later blocks do not evict the earlier ones
  held.reserve(keys.size());
  const Undo release_all([&] {
    for (const Slot slot : held) {
      holds_.release(to, slot);
    }
  });
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const BlockId id = blocks.id(i);
    const std::optional<Key> parent = blocks.parent_of(i);
    if (!tiers_.is_stored(id)) {
      lookup_.query_shared(call, blocks.space, keys, i, Need::optional);
    }
    const bool moves = !to.has(id);
    if (!tiers_.is_stored(id) ||
        promote(call, {.id = id, .parent = parent, .to = &to, .layout = blocks.layout}, need) !=
            Routed::there) {
      break;
    }
    to.table.hold(held.emplace_back(to.table.find(id)));
    tiers_.refresh(id, parent);
    if (moves) {
      router_.write_back(id, parent, to, false);
      publisher_.await_write_back(call, id);
    }
  }
  return held.size();
}

// Copies the block to each tier in memory between its source and `job.to`, and then to that.
Routed Loader::promote(Call& call, Job job, Need need) {
  TierState& to = *job.to;
  const TierState* from = to.has(job.id) ? nullptr : tiers_.source_of(job.id, to, call.avoided);
  for (std::size_t number = from != nullptr ? from->number : 0; number > to.number + 1;) {
    if (job.to = tiers_.all()[--number]; job.to->in_memory()) {
      submit(call, job, Need::optional);
    }
  }
  job.to = &to;
  return submit(call, job, need);
}

// Anything may change during a wait, so each round routes the copy afresh.
Routed Loader::submit(Call& call, const Job& job, Need need) {
  for (;;) {
    const Routed routed = router_.submit(job, need, call.avoided);
    const bool is_busy = routed == Routed::busy;
    const bool may_wait = is_busy || (routed == Routed::held && need == Need::required);
    if (!may_wait || !holds_.wait_for_room(call, *job.to, is_busy)) {
      return routed;
    }
  }
}

}  // namespace tenure::store
