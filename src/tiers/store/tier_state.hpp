// One block size in one tier: its memory or its backend, its slot table, its queues and its
// counters.
//
// A tier is in memory or external, and an external one is local or shared (see `TierBackend`). The
// store's mutex protects all but `layout`, `backend` and `fences`.
#pragma once

#include <map>
#include <string_view>

#include "tenure/tiers.hpp"
#include "tiers/slot_table.hpp"
#include "tiers/store/job_queue.hpp"
#include "tiers/store/open_tier.hpp"
#include "tiers/store/slot_fences.hpp"

namespace tenure::store {

// The most bytes that one batch stages in host memory, unless a single block is larger.
inline constexpr std::size_t staging_limit = 64 * MiB;

class TierState {
 public:
  TierState(std::shared_ptr<OpenTier> tier, std::size_t position, const StoreOptions& options);

  bool in_memory() const noexcept { return layout.has_value(); }
  bool is_local() const noexcept { return !in_memory() && !shared; }
  bool always_lags() const noexcept { return shared && may_lag && !traits.is_near; }
  bool has(const BlockId& id) const noexcept { return table.find(id) != no_slot; }
  std::string title() const { return open->title(); }
  TierBudget& budget() const noexcept { return open->budget(); }

  // Whether the slot waits for a shared or stalled tier to fill it.
  bool awaits_slow_load(Slot slot) const noexcept {
    return table[slot].slow && table[slot].state == SlotState::arriving;
  }

  // Queues the function for a worker. It is skipped if the caller has dropped the result by then.
  std::shared_ptr<BackendCall> start_call(std::function<void(TierBackend&)> run);

  // Lists the blocks that a local tier found as it opened. Those of another layout than `own` get
  // hidden ids, so they keep their slots but are never hits.
  void restore(std::vector<RecoveredBlock> blocks, LayoutDigest own);

  void note_error(std::string_view cause) noexcept;
  void note_lost_write() noexcept;

  // The file system had no room for the slot, so the tier evicts from its present size on.
  void note_no_room(Slot slot, const JobOutcome& outcome) noexcept;

  const std::uint32_t number;
  const std::shared_ptr<OpenTier> open;
  const std::optional<Layout> layout;
  const bool is_borrowed;  // whether its memory belongs to the caller
  std::shared_ptr<TierBackend> backend;
  const TierBackend::Traits traits;
  const std::size_t batch_limit;          // the most blocks in one batch
  std::size_t write_limit = batch_limit;  // the same for its writes, which may be more
  const bool shared;
  bool may_lag = false;  // whether it may fall behind, so that the other tiers do not wait for it
  SlotTable table;       // empty if the tier is shared
  SlotFences fences;

  JobQueue writes{backend.get(), Activity::writing};  // copies into it, erasures and checks
  JobQueue loads{backend.get(), Activity::loading};   // copies and relays out of an external tier
  JobQueue calls{backend.get(), Activity::querying};

  TierStats stats;           // the counters that the table does not keep
  std::size_t failures = 0;  // writes and erasures that failed and cannot be tried again

  // For a local tier: the namespaces of its hidden ids, each with the true one, and the error of a
  // file size limit that it has hit, until a flush has reported that.
  std::map<Key, Key> hidden_spaces;
  std::optional<std::string> size_limit;

  // For a shared tier: the blocks that it recently said it has, each with its parent's key, and the
  // number of relays that local tiers are loading for it.
  std::unordered_map<BlockId, std::optional<Key>, BlockHash> known_blocks;
  std::size_t relays = 0;

 private:
  bool ran_out_of_room_ = false;
};

}  // namespace tenure::store
