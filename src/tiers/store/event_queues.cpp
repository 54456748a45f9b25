#include "tiers/store/event_queues.hpp"

#include <deque>
#include <mutex>
#include <utility>

#include "base/undo.hpp"
#include "os/lock.hpp"

namespace tenure::store {

struct EventQueues::Queue {
  void push(const BlockEvent& event) noexcept {
    const std::lock_guard guard(lock);
    if (events.size() == limit) {
      events.pop_front();
      has_lost = true;
    }
    if (!succeeds([&] { events.push_back(event); })) {
      events.clear();
      has_lost = true;
    }
  }

  Lock lock;
  std::deque<BlockEvent> events;
  bool has_lost = false;  // some before the first of those
};

class EventQueues::Subscription final : public BlockEvents {
 public:
  std::vector<BlockEvent> take() override {
    const std::lock_guard guard(queue->lock);
    std::vector<BlockEvent> taken(queue->has_lost ? 1 : 0, {.kind = BlockEvent::Kind::lost});
    taken.insert(taken.end(), queue->events.begin(), queue->events.end());
    queue->events.clear();
    queue->has_lost = false;
    return taken;
  }

  const std::shared_ptr<Queue> queue = std::make_shared<Queue>();
};

std::unique_ptr<BlockEvents> EventQueues::subscribe() {
  auto subscription = std::make_unique<Subscription>();
  std::erase_if(queues_, [](const auto& queue) { return queue.expired(); });
  queues_.push_back(subscription->queue);
  return subscription;
}

void EventQueues::push(const BlockEvent& event) noexcept {
  std::erase_if(queues_, [&](const std::weak_ptr<Queue>& subscribed) {
    const std::shared_ptr<Queue> queue = subscribed.lock();
    if (queue) {
      queue->push(event);
    }
    return !queue;
  });
}

}  // namespace tenure::store
