#include <deque>
#include <mutex>

#include "c_api/tiers_handles.hpp"

using namespace tenure;
using namespace tenure::c_api;

static_assert(TENURE_EVENT_STORED == static_cast<int>(BlockEvent::Kind::stored));
static_assert(TENURE_EVENT_EVICTED == static_cast<int>(BlockEvent::Kind::evicted));
static_assert(TENURE_EVENT_LOST == static_cast<int>(BlockEvent::Kind::lost));

struct tenure_block_events {
  std::unique_ptr<BlockEvents> source;
  std::mutex mutex{};
  std::deque<BlockEvent> taken{};  // from the source, and not yet by the caller
};

tenure_block_events* tenure_store_subscribe(tenure_store* store) {
  return pointer_from([&] { return new tenure_block_events{store_of(store).subscribe()}; });
}

int64_t tenure_block_events_take(tenure_block_events* queue, tenure_block_event* events,
                                 size_t capacity) {
  return count_from([&] {
    const std::span room = list_of(events, capacity, "the list of events");
    const std::lock_guard lock(required(queue, "the queue")->mutex);
    std::deque<BlockEvent>& taken = queue->taken;
    if (taken.size() < capacity) {  // otherwise they stay where their number is bounded
      const std::vector<BlockEvent> more = queue->source->take();
      taken.insert(taken.end(), more.begin(), more.end());
    }
    const std::size_t count = std::min(taken.size(), capacity);
    for (tenure_block_event& event : room.first(count)) {
      const BlockEvent& next = taken.front();
      event = {.kind = static_cast<int>(next.kind),
               .has_parent = next.parent ? 1 : 0,
               .space = {c_key(next.space.digest())},
               .key = c_key(next.key),
               .parent = c_key(next.parent.value_or(Key{})),
               .block_size = next.block_size};
      taken.pop_front();
    }
    return count;
  });
}

void tenure_block_events_close(tenure_block_events* queue) {
  delete queue;
}
