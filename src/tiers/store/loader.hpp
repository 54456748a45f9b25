// Promotes stored blocks to a tier in memory. A block leaves a copy in each tier in memory on its
// way, and readers of one cold block share one load. Needs the store's mutex.
#pragma once

#include "tiers/store.hpp"
#include "tiers/store/publisher.hpp"

namespace tenure::store {

class Loader {
 public:
  Loader(TierStack& tiers, Router& router, Completions& completions, PrefixLookup& lookup,
         Holds& holds, Publisher& publisher)
      : tiers_(tiers),
        router_(router),
        completions_(completions),
        lookup_(lookup),
        holds_(holds),
        publisher_(publisher) {}

  // Waits for the block and holds its slot. `no_slot` is a miss. A shared tier is asked for the
  // layout, but the block may have another.
  Slot load(Call& call, TierState& to, const BlockId& id, LayoutDigest layout = any_layout) {
    const Slot slot = is_only_buffered(to, id) ? no_slot : holds_.hold_block(call, to, id);
    return slot != no_slot ? slot : fetch(call, to, id, layout);
  }

  // Starts to load the leading keys, as far as they are stored and fit, and returns how many.
  std::size_t prefetch(Call& call, TierState& to, const Blocks& blocks, Need need);

 private:
  // A copy that is left in the buffer alone does not count as stored.
  bool is_only_buffered(const TierState& tier, const BlockId& id) const noexcept {
    return tiers_.is_buffer(tier) && tiers_.holder(id) == nullptr;
  }

  Slot fetch(Call& call, TierState& to, const BlockId& id, LayoutDigest layout);
  Routed promote(Call& call, Job job, Need need);
  Routed submit(Call& call, const Job& job, Need need);

  TierStack& tiers_;
  Router& router_;
  Completions& completions_;
  PrefixLookup& lookup_;
  Holds& holds_;
  Publisher& publisher_;
};

}  // namespace tenure::store
