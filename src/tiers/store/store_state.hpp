// The parts of a block store, which its handle, its leases and its threads own together.
//
// Each part uses only those that are declared before it, and one mutex protects them all. A new
// public call takes a `Call` from `enter`, and passes it to the parts that it needs;
// store_state.cpp shows how. docs/design.md says what each part does.
#pragma once

#include "tiers/store/lifecycle.hpp"
#include "tiers/store/requests.hpp"

namespace tenure {

class StoreState : public std::enable_shared_from_this<StoreState> {
 public:
  StoreState(const std::vector<Tier>& configured, StoreOptions options);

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

  store::TierStack tiers;

  // These never wait, so workers use them too.
  store::Reclaimer reclaimer{tiers};
  store::WriteBacklog backlog{tiers, reclaimer};
  store::PresenceChecks checks{tiers, reclaimer, backlog};
  store::Router router{tiers, reclaimer, backlog};
  store::Completions completions{tiers, reclaimer, backlog, checks};
  store::Monitor monitor{tiers, backlog};
  store::StallDetector stalls{tiers, reclaimer, backlog, completions, monitor};

  // These serve callers, and may wait.
  store::PrefixLookup lookup{tiers, reclaimer, checks};
  store::Holds holds{tiers, router, monitor, stalls, lookup};
  store::Publisher publisher{tiers, reclaimer, backlog, checks, router, holds};
  store::Loader loader{tiers, router, completions, lookup, holds, publisher};
  store::Requests requests{tiers, checks, router, holds, publisher, loader};
  store::Flusher flusher{tiers, reclaimer, backlog, checks, completions, monitor};

  store::WorkerPool workers{tiers, reclaimer, checks, router, completions, monitor};
  store::Lifecycle lifecycle{tiers, monitor, stalls, flusher, workers};

 private:
  struct Lender final : SlotLender {
    Lender(StoreState& owner, store::TierState& lent) noexcept : state(owner), tier(lent) {}

    const Layout& layout() const noexcept override { return *tier.layout; }
    bool lends_borrowed_memory() const noexcept override { return tier.is_borrowed; }
    void release(std::span<const Slot> slots, std::optional<Stream> stream) noexcept override;

    StoreState& state;
    store::TierState& tier;
  };

  std::shared_ptr<SlotLender> lender_of(const store::TierState& tier);

  std::vector<Lender> lenders_;  // by tier
};

}  // namespace tenure
