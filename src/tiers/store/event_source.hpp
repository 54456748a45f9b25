// Turns the changes in the slot tables of one block size into events. A block is stored when the
// first table lists it, and evicted when the last stops. Needs the store's mutex.
#pragma once

#include "tiers/store/event_queues.hpp"
#include "tiers/store/tier_stack.hpp"

namespace tenure::store {

class EventSource final : SlotTable::Observer {
 public:
  EventSource(TierStack& tiers, EventQueues& queues) : tiers_(tiers), queues_(queues) {
    for (TierState* tier : tiers.configured()) {
      tier->table.set_observer(this);
    }
  }

 private:
  void before_listing(const BlockId& id, const std::optional<Key>& parent) noexcept override {
    if (!queues_.empty()) {
      report(BlockEvent::Kind::stored, id, parent != id.key ? parent : std::nullopt);
    }
  }

  void after_unlisting(const BlockId& id) noexcept override {
    if (!queues_.empty()) {
      report(BlockEvent::Kind::evicted, id, {});
    }
  }

  void report(BlockEvent::Kind kind, const BlockId& id, const std::optional<Key>& parent) noexcept {
    const auto is_no_news = [&](const TierState* tier) {
      return tier->has(id) || tier->hidden_spaces.contains(id.space);
    };
    if (std::ranges::none_of(tiers_.configured(), is_no_news)) {
      queues_.push(
          {kind, Namespace::from_digest(id.space), id.key, parent, tiers_.options().block_size});
    }
  }

  TierStack& tiers_;
  EventQueues& queues_;
};

}  // namespace tenure::store
