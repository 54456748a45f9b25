// One open tier of a store: its memory or its outer tier, its table, its queues and its counts.
// The store's lock guards all but `layout`, `outer` and `fences`.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tenure/tiers.hpp"
#include "tiers/outer_tier.hpp"
#include "tiers/slot_fences.hpp"
#include "tiers/slot_table.hpp"

namespace tenure {

class Level;

// A copy of one block, or an erasure. At least one side of a copy is in memory.
struct BlockMove {
  BlockId id;
  std::optional<Key> parent{};
  Level* from = nullptr;  // none for an erasure
  Slot from_slot = no_slot;
  Level* to = nullptr;
  Slot to_slot = no_slot;
  bool owed = false;  // `flush` answers for it
  std::uint64_t ticket = 0;
};

struct TransferQueue {
  std::deque<BlockMove> waiting;  // by ticket
  std::condition_variable wake;
};

class Level {
 public:
  Level(const Tier& tier, std::size_t position, const StoreOptions& options);

  bool in_memory() const noexcept { return layout.has_value(); }

  // "tier 1 (disk)"
  std::string title() const;

  void note_error(std::string_view cause) noexcept;

  std::uint32_t number;
  std::optional<Layout> layout;
  std::shared_ptr<OuterTier> outer;
  OuterTier::Traits traits;  // made up, for memory
  bool shared;
  SlotTable table;  // empty if it is shared
  SlotFences fences;

  // What a shared tier lately said that it has, and the key before each.
  std::unordered_map<BlockId, std::optional<Key>, BlockHash> sighted;

  TransferQueue writes;  // from memory into it, and its erasures
  TransferQueue loads;   // from an outer tier into memory

  // Since the last flush: writes to try again, and those that cannot be.
  std::vector<BlockMove> unwritten;
  std::size_t lost = 0;

  TierStats stats;  // the counters that no other member has
};

}  // namespace tenure
