// The queues of a store's subscribers. Needs the store's mutex, which a subscriber never takes.
#pragma once

#include <memory>
#include <vector>

#include "tenure/tiers/events.hpp"

namespace tenure::store {

class EventQueues {
 public:
  // The most events that wait for one subscriber. Beyond that it loses the oldest.
  static constexpr std::size_t limit = 1 << 16;

  bool empty() const noexcept { return queues_.empty(); }
  std::unique_ptr<BlockEvents> subscribe();
  void push(const BlockEvent& event) noexcept;

 private:
  struct Queue;
  class Subscription;

  std::vector<std::weak_ptr<Queue>> queues_;
};

}  // namespace tenure::store
