// The parts of a block store for one block size, which the store, its leases and its threads own
// together.
//
// Each part uses only those that are declared before it, and one mutex protects them all. A new
// public call takes a `Call` from `enter`, and passes it to the parts that it needs;
// store_state.cpp shows how. docs/design.md says what each part does.
#pragma once

#include "tiers/store/eraser.hpp"
#include "tiers/store/event_source.hpp"
#include "tiers/store/lifecycle.hpp"
#include "tiers/store/requests.hpp"

namespace tenure {

class StoreState : public std::enable_shared_from_this<StoreState> {
 public:
  StoreState(std::shared_ptr<store::CommonState> state, const store::OpenTiers& configured,
             std::shared_ptr<store::OpenTier> buffer, StoreOptions options, std::size_t block_size);
  ~StoreState();

  std::size_t block_size() const noexcept { return tiers.options().block_size; }

  // Joins the tiers' budgets, and starts its threads and its backends.
  void open();

  // Whether it has no block, hold or job.
  bool is_empty() { return is_empty(inspect()); }

  // If so, it gives its room back, and must be closed next.
  bool leave_if_empty();

  // As `Store` describes them.
  BlockStatus put(const BlockId& id, const View& bytes, const PutOptions& options);
  Draft draft(const LeaseOptions& options);
  Lease publish(Draft& draft, const BlockId& id, const std::optional<Key>& parent);
  Lease lease(const BlockId& id, const LeaseOptions& options);
  HeldSlots reserve(const Blocks& blocks);
  void commit(HeldSlots& drafts, const Blocks& blocks);
  HeldSlots acquire(const Blocks& blocks);
  std::size_t count_hits(const Blocks& blocks);
  std::size_t peek(const Blocks& blocks);
  std::vector<bool> contains(const Blocks& blocks);
  std::size_t prefetch(const Blocks& blocks, std::optional<std::size_t> tier);
  bool erase(const BlockId& id);
  std::size_t clear(Key space);
  void flush();
  bool has(const BlockId& id, std::size_t tier);
  std::vector<TierStats> stats();
  void check();

  // Both lock the store. Only the first throws if it is closed.
  store::Call enter() {
    store::Call call = inspect();
    call.require_open();
    return call;
  }
  store::Call inspect() { return {tiers, monitor, stalls}; }

  const std::shared_ptr<store::CommonState> common;
  store::TierStack tiers;
  store::EventSource events{tiers, common->events};

  // These never wait, so workers use them too.
  store::Reclaimer reclaimer{tiers};
  store::WriteBacklog backlog{tiers, reclaimer};
  store::TierShares shares{tiers, backlog};
  store::PresenceChecks checks{tiers, reclaimer, backlog};
  store::Router router{tiers, reclaimer, backlog, shares};
  store::Completions completions{tiers, reclaimer, backlog, checks};
  store::Monitor monitor{*common, tiers, backlog};
  store::StallDetector stalls{tiers, reclaimer, backlog, completions, monitor};

  // These serve callers, and may wait.
  store::PrefixLookup lookup{*common, tiers, reclaimer, checks};
  store::Holds holds{tiers, router, monitor, stalls, lookup};
  store::Publisher publisher{tiers, reclaimer, backlog, checks, router, holds};
  store::Loader loader{tiers, router, completions, lookup, holds, publisher};
  store::Requests requests{tiers, checks, router, holds, publisher, loader};
  store::Flusher flusher{tiers, reclaimer, backlog, checks, monitor};
  store::Eraser eraser{tiers, reclaimer, backlog, shares, checks, completions, monitor, flusher};

  store::WorkerPool workers{tiers, reclaimer, checks, router, completions, monitor};
  store::Lifecycle lifecycle{tiers, monitor, stalls, flusher, workers};

 private:
  struct Lender final : SlotLender {
    Lender(StoreState& owner, store::TierState& lent) noexcept : state(owner), tier(lent) {}

    const Layout& layout() const noexcept override { return *tier.layout; }
    bool lends_borrowed_memory() const noexcept override { return tier.is_borrowed; }
    void release(std::span<const Slot> slots,
                 const std::optional<Stream>& stream) noexcept override;

    StoreState& state;
    store::TierState& tier;
  };

  bool is_empty(const store::Call& call);
  void leave() noexcept;
  std::shared_ptr<SlotLender> lender_of(const store::TierState& tier);

  std::vector<Lender> lenders_;  // by tier
};

}  // namespace tenure
