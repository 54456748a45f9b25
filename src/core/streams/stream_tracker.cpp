#include "core/streams/stream_tracker.hpp"

#include <algorithm>
#include <utility>

#include "base/undo.hpp"
#include "base/unlocked.hpp"
#include "tenure/interrupt.hpp"

namespace tenure {
namespace {

Error capturing_error(Stream stream) {
  return {ErrorCode::operation_failed,
          "stream " + to_hex(stream.handle) +
              " is capturing a graph that the allocator was not told of; allocate before that "
              "begins, or see GraphCapture"};
}

template <typename Action>
void run_unlocked(std::unique_lock<Lock>* guard, Action action) {
  if (guard == nullptr) {
    const InterruptScope none;  // no signal handler may run under the caller's lock
    action();
    return;
  }
  unlocked(*guard, action);
}

}  // namespace

void StreamTracker::retire_stream(Stream stream) {
  const bool has_key = is_long_lived(stream) && !is_default(stream);
  const std::optional<std::uint64_t> key = has_key ? identify(stream) : std::nullopt;
  unregister(stream);
  if (Timeline* timeline = key ? timelines_.detach(*key) : nullptr) {
    succeeds([&] { record_deferred(*timeline); });
    timeline->long_lived = false;
    // Its confined frees say nothing of its own work, so the handle's next stream cannot have them.
    timelines_.detach(confined_key(stream, 0));
  }
}

void StreamTracker::confine() noexcept {
  confined_ = has_device();
  recent_ = device_timeline;  // so that each stream gets its second timeline before it is used
}

void StreamTracker::begin_capture() noexcept {
  if (captures_++ == 0) {
    for (Timeline& timeline : timelines_.all()) {
      succeeds([&] { record_deferred(timeline); });
    }
  }
}

// It depends on the handle alone, so that streams which come and go do not each keep memory. The
// marks on their own timelines tell them apart.
std::uint64_t StreamTracker::confined_key(Stream stream, std::uint64_t id) const noexcept {
  constexpr std::uint64_t confined_bit = std::uint64_t{1} << 62;
  constexpr std::uint64_t per_thread_bit = std::uint64_t{1} << 61;
  if (is_per_thread(stream)) {
    return confined_bit | per_thread_bit | id;
  }
  return confined_bit | (is_default(stream) ? 0 : stream.handle);
}

std::optional<TimelineId> StreamTracker::timeline_of(Stream stream) {
  if (is_recent(stream)) {
    return recent_;
  }
  const std::optional<std::uint64_t> key = identify(stream);
  if (!key) {
    return std::nullopt;
  }
  seen_capturing_.erase(stream);
  if (keepers_ == 0) {
    timelines_.make_room_for(*key, timelines_[recent_].confined);
  }
  TimelineId confined = device_timeline;
  if (confined_) {
    confined = timelines_.find_or_add(confined_key(stream, *key), stream, false);
    timelines_[confined].is_confined = true;
  }
  const bool long_lived = is_long_lived(stream);
  const TimelineId id = timelines_.find_or_add(*key, stream, long_lived);
  timelines_[id].confined = confined;
  recent_ = long_lived ? id : recent_;
  return id;
}

Consumer StreamTracker::stream_consumer(Stream stream) {
  if (const std::optional<TimelineId> id = timeline_of(stream)) {
    return {stream, *id};
  }
  throw capturing_error(stream);
}

// An event on an idle stream may take a moment to pass, so the stream is queried first.
void StreamTracker::record_deferred(Timeline& timeline) {
  if (has_device() && timeline.long_lived && timeline.lacks_event()) {
    if (const std::optional<bool> idle = device().is_idle(timeline.stream)) {
      *idle ? timelines_.finish(timeline, timeline.latest)
            : timelines_.add_event(timeline, device().record(timeline.stream));
    }
  }
}

Mark StreamTracker::mark_timeline(TimelineId id) noexcept {
  const Mark mark = advance(id);
  if (Timeline& timeline = timelines_[id]; !timeline.long_lived) {
    succeeds([&] { timelines_.add_event(timeline, device().record(timeline.stream)); });
  } else if (!defers_events()) {
    succeeds([&] { record_deferred(timeline); });
  }
  return mark;
}

std::optional<Mark> StreamTracker::try_mark(Stream stream) noexcept {
  std::optional<TimelineId> id;
  if (!has_device() || !succeeds([&] { id = timeline_of(stream); })) {
    return mark_device();
  }
  return id ? std::optional(mark_timeline(*id)) : std::nullopt;
}

Mark StreamTracker::mark(Stream stream) noexcept {
  if (is_recent(stream) && has_device() && defers_events()) {
    return advance(recent_);
  }
  if (const std::optional<Mark> mark = try_mark(stream)) {
    return *mark;
  }
  succeeds([&] { seen_capturing_.insert(stream); });
  return mark_device();
}

Marks StreamTracker::mark_free_slowly(Stream stream) noexcept {
  std::optional<TimelineId> id;
  if (confined_ && !succeeds([&] { id = timeline_of(stream); })) {
    return Marks(mark_device());
  }
  if (!id) {
    return Marks(mark(stream));  // it is not confined, or the stream is capturing
  }
  Marks marks(advance(timelines_[*id].confined));
  if (!timelines_[*id].long_lived) {
    join(marks, mark_timeline(*id));
  }
  return marks;
}

Mark StreamTracker::record(Stream stream) noexcept {
  Mark recorded;
  const auto attempt = [&] {
    const std::optional<TimelineId> id = timeline_of(stream);
    recorded = id ? record(Consumer{stream, *id}) : mark(stream);
  };
  return has_device() && succeeds(attempt) ? recorded : mark_device();
}

Mark StreamTracker::record(const Consumer& consumer) {
  Fence fence = Fence::record(place(), consumer.stream);
  const Mark mark = advance(consumer.timeline);
  timelines_.add_event(timelines_[consumer.timeline], std::move(fence));
  return mark;
}

void StreamTracker::join(Marks& marks, Mark mark) noexcept {
  if (!succeeds([&] { marks.add(mark); })) {
    marks = Marks(mark_device());
  }
}

void StreamTracker::join(Marks& marks, const Marks& others) noexcept {
  others.for_each([&](Mark mark) { join(marks, mark); });
}

bool StreamTracker::known_ordered(Mark mark, const Consumer& consumer) const noexcept {
  if (mark.timeline == consumer.timeline || known_finished(mark)) {
    return true;
  }
  if (consumer.timeline == Consumer::host) {
    return false;
  }
  const Timeline& own = timelines_[consumer.timeline];
  return confined_ ? mark.timeline == own.confined : own.waited.covers(mark);
}

void StreamTracker::begin_attempt() noexcept {
  ++attempt_;
  blocking_ = {};
}

bool StreamTracker::query(Mark mark) {
  Timeline& timeline = timelines_[mark.timeline];
  if (!known_finished(mark) && std::exchange(timeline.polled_in, attempt_) != attempt_) {
    timelines_.poll(timeline);
  }
  if (!known_finished(mark) && timelines_.event_for(mark) == nullptr && !any_capture()) {
    record_deferred(timeline);
  }
  return known_finished(mark);
}

void StreamTracker::query_all() {
  for (TimelineId id = 0; id < timelines_.all().size(); ++id) {
    query({id, timelines_[id].latest});
  }
}

bool StreamTracker::require_finished(Mark mark) {
  if (query(mark)) {
    return true;
  }
  // A wait for the device would end a capture, and only a capture keeps an event deferred here.
  const bool can_wait = timelines_.event_for(mark) != nullptr ||
                        (!timelines_[mark.timeline].long_lived && knows_no_capture());
  if (can_wait && (blocking_.time == 0 || mark.time < blocking_.time)) {
    blocking_ = mark;
  }
  return false;
}

bool StreamTracker::require_finished(const Marks& marks) {
  return marks.all([&](Mark mark) { return require_finished(mark); });
}

bool StreamTracker::can_order(Mark mark, const Consumer& consumer) {
  const bool can_wait_on_device = consumer.timeline != Consumer::host && !confined_;
  return known_ordered(mark, consumer) || query(mark) ||
         (can_wait_on_device && timelines_.event_for(mark) != nullptr) || require_finished(mark);
}

bool StreamTracker::try_order(Mark mark, const Consumer& consumer) {
  if (!can_order(mark, consumer)) {
    return false;
  }
  wait_on_stream(mark, consumer);
  return true;
}

void StreamTracker::order_slowly(const Marks& marks, const Consumer& consumer) {
  begin_attempt();
  marks.for_each([&](Mark mark) {
    if (!try_order(mark, consumer)) {
      synchronize(Marks(mark));
    }
  });
}

void StreamTracker::wait_on_stream(Mark mark, const Consumer& consumer) {
  if (!known_ordered(mark, consumer)) {
    const RecordedEvent& event = *timelines_.event_for(mark);
    event.fence.hold(place(), consumer.stream);
    ++stream_waits_;
    timelines_[consumer.timeline].waited.add({mark.timeline, event.time});
  }
}

std::optional<HostWait> StreamTracker::host_wait(Mark mark) {
  begin_attempt();
  if (query(mark)) {
    return std::nullopt;
  }
  if (const RecordedEvent* event = timelines_.event_for(mark)) {
    return HostWait{{mark.timeline, event->time}, event->fence};
  }
  if (timelines_[mark.timeline].long_lived) {
    throw capturing_error(timelines_[mark.timeline].stream);
  }
  return device_wait();
}

std::optional<HostWait> StreamTracker::blocking_wait(std::uint64_t latest_time) noexcept {
  if (blocking_.time == 0 || blocking_.time > latest_time) {
    return std::nullopt;
  }
  if (const RecordedEvent* event = timelines_.event_for(blocking_)) {
    return HostWait{{blocking_.timeline, event->time}, event->fence};
  }
  return can_wait_for_device() ? std::optional(device_wait()) : std::nullopt;
}

HostWait StreamTracker::device_wait() noexcept {
  barrier_ = now();
  HostWait wait{{device_timeline, barrier_}};
  succeeds([&] {
    for (const Timeline& timeline : timelines_.all()) {
      if (!timeline.events.empty() && device().has_peers()) {
        wait.last_uses.push_back(timeline.events.back().fence);
      }
    }
  });
  return wait;
}

void StreamTracker::note_host_wait(const HostWait& wait) noexcept {
  ++host_waits_;
  if (wait.fence.recorded()) {
    timelines_.finish(timelines_[wait.mark.timeline], wait.mark.time);
    return;
  }
  seen_capturing_.clear();
  for (Timeline& timeline : timelines_.all()) {
    timelines_.finish(timeline, wait.mark.time);
  }
}

bool StreamTracker::needs_device_wait() const noexcept {
  const std::vector<Timeline>& all = timelines_.all();
  return std::any_of(all.begin(), all.end(), [](const Timeline& timeline) {
    return !timeline.long_lived && timeline.lacks_event();
  });
}

// The driver is not usually asked about long-lived streams, so a capture on one is first seen here.
bool StreamTracker::can_wait_for_device() const noexcept {
  const auto is_in_capture = [&](const Timeline& timeline) {
    bool capturing = false;
    succeeds([&] { capturing = timeline.long_lived && is_capturing(timeline.stream); });
    return capturing;
  };
  const std::vector<Timeline>& all = timelines_.all();
  return knows_no_capture() && std::none_of(all.begin(), all.end(), is_in_capture);
}

void StreamTracker::synchronize(const Marks& marks, std::unique_lock<Lock>* guard) {
  marks.for_each([&](Mark mark) {
    if (const std::optional<HostWait> wait = host_wait(mark)) {
      run_unlocked(guard, [&] { wait->run(place()); });
      note_host_wait(*wait);
    }
  });
}

void StreamTracker::wait_out(const Marks& marks, std::unique_lock<Lock>* guard) noexcept {
  if (known_finished(marks)) {
    return;
  }
  const InterruptScope none;
  if (!succeeds([&] { synchronize(marks, guard); })) {
    run_unlocked(guard, [&] { tenure::wait_out(place()); });
  }
}

void StreamTracker::drain() noexcept {
  for (TimelineId id = 0; id < timelines_.all().size(); ++id) {
    wait_out(Marks({id, timelines_[id].latest}));
  }
}

void StreamTracker::count_pending(const Marks& marks, std::size_t size,
                                  std::map<TimelineId, std::size_t>& bytes) const {
  marks.all([&](Mark mark) {
    if (!known_finished(mark)) {
      bytes[mark.timeline] += size;
    }
    return known_finished(mark);
  });
}

std::string StreamTracker::name(TimelineId id) const {
  if (id == device_timeline) {
    return "the whole device";
  }
  const Stream stream = timelines_[id].stream;
  return is_default(stream) ? "the default stream" : "stream " + to_hex(stream.handle);
}

}  // namespace tenure
