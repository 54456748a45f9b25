// The stream tracker: what has finished on each stream, and who has waited for what. Every
// stream-ordered allocator has one. Not thread-safe.
//
// An allocator takes a *mark* of a stream's work when memory is freed, and later orders the
// memory's next *consumer* after that mark. On a long-lived stream a mark costs no driver call,
// because its event is deferred until somebody asks about it. On any other stream the event is
// recorded with the mark. A mark that can get no event, as inside a graph capture, finishes only
// with a wait for the whole device. Where no device can reach the place, marks are empty.
//
// After `confine`, frees are marked on a second timeline of their stream, which gets no events.
// Work on any stream may then go on using freed memory, and only the stream that freed it can take
// it at once. No stream is made to wait for another, since its new block may be used on a third.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "core/streams/stream_registry.hpp"
#include "core/streams/timeline.hpp"
#include "os/lock.hpp"

namespace tenure {

// Something for the host to wait for. It can be run without the tracker's lock.
struct HostWait {
  Mark mark;
  Fence fence{};                   // the whole device, if it is not recorded
  std::vector<Fence> last_uses{};  // with that, for the streams of a peer that cannot be waited for

  void run(Place place) const {
    fence.recorded() ? fence.synchronize() : wait_for_devices(place, last_uses);
  }
};

class StreamTracker : public StreamRegistry {
 public:
  using StreamRegistry::StreamRegistry;

  // Records the stream's deferred event while it still exists. Throws `not_registered`.
  void retire_stream(Stream stream);

  void confine() noexcept;
  bool confined() const noexcept { return confined_; }

  // Any long-lived stream may join an open capture, so no event is deferred meanwhile.
  void begin_capture() noexcept;
  void end_capture() noexcept { --captures_; }
  bool any_capture() const noexcept { return captures_ != 0; }

  // A consumer is valid until the tracker is given another stream. Both throw `operation_failed` if
  // they find the stream capturing. For host-visible memory the first gives the host, which may
  // write to a new block at once.
  Consumer consumer(Stream stream) {
    return has_device() && !host_visible() ? stream_consumer(stream) : Consumer{stream};
  }
  Consumer stream_consumer(Stream stream);

  // Nothing unless this is the long-lived stream that was given last.
  std::optional<Consumer> recent_consumer(Stream stream) const noexcept {
    return is_recent(stream) ? std::optional<Consumer>({stream, recent_}) : std::nullopt;
  }

  // Keeps all consumers valid while it lives, for a caller that lets other threads in meanwhile.
  class KeepConsumers {
   public:
    explicit KeepConsumers(StreamTracker& tracker) noexcept : count_(++tracker.keepers_) {}
    KeepConsumers(const KeepConsumers&) = delete;
    KeepConsumers& operator=(const KeepConsumers&) = delete;
    ~KeepConsumers() { --count_; }

   private:
    int& count_;
  };

  // Taking marks. `try_mark` gives nothing if it finds the stream capturing, and `mark` then marks
  // the whole device. `mark_free` differs from `mark` only after `confine`.
  std::optional<Mark> try_mark(Stream stream) noexcept;
  Mark mark(Stream stream) noexcept;
  Marks mark_free(Stream stream) noexcept {
    return confined_ && is_recent(stream) ? Marks(advance(timelines_[recent_].confined))
                                          : mark_free_slowly(stream);
  }
  Mark mark_device() noexcept { return has_device() ? advance(device_timeline) : Mark{}; }

  // These never defer the event, so a wait for the mark includes no later work. The second gives a
  // mark even where there is no device.
  Mark record(Stream stream) noexcept;
  Mark record(const Consumer& consumer);

  // Adds to `marks`. If the heap has no room for that, they become a mark of the whole device.
  void join(Marks& marks, Mark mark) noexcept;
  void join(Marks& marks, const Marks& others) noexcept;

  // A hint of where a stream's own free memory is.
  void set_last_free(const Marks& marks, Address address) noexcept {
    marks.for_each([&](Mark mark) { timelines_[mark.timeline].last_free = address; });
  }
  Address last_free(TimelineId id) const noexcept {
    return timelines_[confined_ ? timelines_[id].confined : id].last_free;
  }

  // What is known without a driver call. A mark is ordered if the consumer's later work follows it.
  bool known_finished(Mark mark) const noexcept {
    return mark.time <= timelines_[mark.timeline].finished;
  }
  bool known_finished(const Marks& marks) const noexcept {
    return marks.all([&](Mark mark) { return known_finished(mark); });
  }
  bool known_ordered(Mark mark, const Consumer& consumer) const noexcept;
  bool all_known_ordered(const Consumer& consumer) const noexcept {
    if (consumer.timeline == Consumer::host) {
      return timelines_.busy_count() == 0;
    }
    const Timeline& own = timelines_[consumer.timeline];
    return timelines_.busy_count() ==
           (own.busy() ? 1U : 0U) + (confined_ && timelines_[own.confined].busy() ? 1U : 0U);
  }

  // Whether this is the long-lived stream that was given last, and no other has unfinished marks.
  bool is_only_busy_stream(Stream stream) const noexcept {
    return is_recent(stream) && all_known_ordered({stream, recent_});
  }

  // Asking the driver. Each timeline is polled at most once in an attempt to find memory.
  void begin_attempt() noexcept;
  bool query(Mark mark);
  void query_all();

  // As `query`, but an unfinished mark becomes a candidate for `blocking_wait`.
  bool require_finished(Mark mark);
  bool require_finished(const Marks& marks);

  // Ordering a consumer after marks. `try_order` fails where the host would have to wait.
  // `wait_on_stream` is for a mark from `record`, and does not poll first.
  bool can_order(Mark mark, const Consumer& consumer);
  bool try_order(Mark mark, const Consumer& consumer);
  void wait_on_stream(Mark mark, const Consumer& consumer);

  // Makes the stream's later work follow the marks. The host waits for any that has no event.
  void order(const Marks& marks, Stream stream) {
    if (!is_only_busy_stream(stream)) {
      order_slowly(marks, stream_consumer(stream));
    }
  }

  // Host waits that the caller runs, and then reports with `note_host_wait`. `host_wait` gives
  // nothing if the mark has finished, and throws `operation_failed` if a capture keeps it from
  // getting its deferred event. `blocking_wait` is for the oldest mark required in this attempt.
  std::optional<HostWait> host_wait(Mark mark);
  std::optional<HostWait> blocking_wait(std::uint64_t latest_time = unlimited) noexcept;
  HostWait device_wait() noexcept;
  void note_host_wait(const HostWait& wait) noexcept;
  bool needs_device_wait() const noexcept;    // some mark has no event, and will get none
  bool can_wait_for_device() const noexcept;  // it would end no capture that can be seen

  // Host waits that the tracker runs. A `guard` is unlocked during each wait, so the marks must be
  // the caller's own. `wait_out` and `drain` fall back on a wait for the whole device.
  void synchronize(const Marks& marks, std::unique_lock<Lock>* guard = nullptr);
  void wait_out(const Marks& marks, std::unique_lock<Lock>* guard = nullptr) noexcept;
  void drain() noexcept;

  // For reports. `count_pending` adds the size under the first unfinished mark's timeline, if any.
  void count_pending(const Marks& marks, std::size_t size,
                     std::map<TimelineId, std::size_t>& bytes) const;
  std::string name(TimelineId id) const;
  std::uint64_t now() const noexcept { return timelines_.now(); }
  std::uint64_t stream_waits() const noexcept { return stream_waits_; }
  std::uint64_t host_waits() const noexcept { return host_waits_; }

 private:
  bool is_recent(Stream stream) const noexcept {
    return timelines_[recent_].long_lived && timelines_[recent_].stream == stream;
  }

  // Marks that would share an event share their time too, so that their ranges can coalesce.
  Mark advance(TimelineId id) noexcept {
    Timeline& timeline = timelines_[id];
    if (!(timeline.long_lived || timeline.is_confined) || !timeline.lacks_event() ||
        timeline.latest <= barrier_) {
      timelines_.advance(timeline);
    }
    return {id, timeline.latest};
  }

  bool defers_events() const noexcept { return !any_capture() && !host_visible() && !confined_; }
  bool knows_no_capture() const noexcept { return !any_capture() && seen_capturing_.empty(); }
  std::optional<TimelineId> timeline_of(Stream stream);  // nothing if it is found capturing
  std::uint64_t confined_key(Stream stream, std::uint64_t id) const noexcept;
  Marks mark_free_slowly(Stream stream) noexcept;
  Mark mark_timeline(TimelineId id) noexcept;
  void record_deferred(Timeline& timeline);
  void order_slowly(const Marks& marks, const Consumer& consumer);

  TimelineTable timelines_;
  TimelineId recent_ = device_timeline;  // of the long-lived stream that was given last
  bool confined_ = false;
  int keepers_ = 0;
  std::size_t captures_ = 0;
  std::set<Stream> seen_capturing_;  // in a capture that was not announced, when last seen
  std::uint64_t barrier_ = 0;        // the latest wait for the device covers marks up to this time
  std::uint64_t attempt_ = 1;
  Mark blocking_;
  std::uint64_t stream_waits_ = 0;
  std::uint64_t host_waits_ = 0;
};

}  // namespace tenure
