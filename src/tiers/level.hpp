// One open tier of a store: its memory or its outer tier, its table, its queues and its counts.
// The store's lock guards all but `layout`, `outer` and `fences`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tenure/tiers.hpp"
#include "tiers/memory_claim.hpp"
#include "tiers/outer_tier.hpp"
#include "tiers/recent_checks.hpp"
#include "tiers/slot_fences.hpp"
#include "tiers/slot_table.hpp"
#include "tiers/transfer_queue.hpp"

namespace tenure {

class Level {
 public:
  // An erasure that a shared tier has not confirmed. Until then, its copy is not to be believed.
  struct Tombstone {
    std::uint64_t ticket = 0;
    bool failed = false;
  };

  Level(const Tier& tier, std::size_t position, const StoreOptions& options);

  bool in_memory() const noexcept { return layout.has_value(); }
  bool is_local() const noexcept { return !in_memory() && !shared; }

  // "tier 1 (disk)"
  std::string title() const;

  void note_error(std::string_view cause) noexcept;
  void note_loss() noexcept;

  // Lists what a local tier kept. A store of that layout never finds the blocks of another.
  void restore(std::vector<KeptBlock> kept, LayoutTag own);

  // Whether the slot waits for a remote or stalled tier to fill it.
  bool is_awaited(Slot slot) const noexcept {
    return table[slot].slow && table[slot].contents == Contents::arriving;
  }

  std::uint32_t number;
  MemoryClaim claim;
  std::optional<Layout> layout;
  bool is_borrowed;  // its memory is the caller's
  std::shared_ptr<OuterTier> outer;
  OuterTier::Traits traits;  // made up, for memory
  bool shared;
  bool may_lag = false;  // other tiers would suffer from waiting for it
  SlotTable table;       // empty if it is shared
  SlotFences fences;

  TransferQueue writes{Activity::writing};  // into it, with its erasures and checks
  TransferQueue loads{Activity::loading};   // from an outer tier into memory
  TransferQueue calls{Activity::asking};
  std::size_t threads = 0;

  Backlog backlog;       // writes that wait for room in the queue, or for the tier to catch up
  Backlog unwritten;     // writes that failed, for the next flush to try again
  std::size_t lost = 0;  // writes that cannot be tried again
  std::size_t lost_and_told = 0;  // those of them that a flush has thrown for

  // In memory, for a store with no layout: the tags of the blocks that came with one.
  std::unordered_map<Slot, LayoutTag> layouts;

  // Of a local tier.
  std::vector<LayoutTag> other_layouts;   // of the blocks that are listed under `hidden` ids
  std::set<Slot> uncleared;               // slots whose erasure failed
  bool ran_out = false;                   // of room, before it was full
  std::optional<std::string> size_limit;  // why, if the next flush should tell

  // Of a shared tier: what it lately said that it has, and the key before each.
  std::unordered_map<BlockId, std::optional<Key>, BlockHash> sighted;
  std::unordered_map<BlockId, Tombstone, BlockHash> erased;
  Backlog checks;
  RecentChecks checked;
  std::size_t relays = 0;  // that local tiers are loading for it

  TierStats stats;  // the counters that no other member has
};

// The id under which a table lists a block that lookups must not find.
BlockId hidden(const BlockId& id, LayoutTag layout) noexcept;

}  // namespace tenure
