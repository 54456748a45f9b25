// What the pool knows of each stream's progress, and the only place where it waits for one.
//
// A stream has a *line*: its marks, the fences that cover them, and how far it is known to have
// got. The default stream and registered ones are *lazy*: a mark costs no driver call, and gets its
// fence when someone first asks about it. Any other stream may be destroyed at any time, so its
// fence is recorded with the mark. A mark that can get no fence passes only with a wait for the
// whole device.
//
// Once it is *confined*, a stream also has a *home*: a line for its frees, which gets no fences. So
// work on any stream may go on using freed bytes, and only their own stream takes them at once. No
// stream is then made to wait for another, since its new block may be used on a third.
//
// All lines share one clock, so a finished line can go to a new stream with its old marks about.
// Not thread-safe. Where no device can reach the memory, every mark is empty.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "allocators/pool/marks.hpp"
#include "core/stream_order.hpp"

namespace tenure::pool {

// Something for the host to wait for, with the pool unlocked.
struct HostWait {
  Mark mark;
  Fence fence{};  // the whole device, if it is not recorded

  void run(Place place) const { fence.recorded() ? fence.synchronize() : wait_for_devices(place); }
};

class Timelines {
 public:
  explicit Timelines(Place place);

  bool queued() const noexcept { return device_ != nullptr; }
  bool host_writes() const noexcept { return host_writes_; }
  bool is_lazy(Stream stream) const noexcept { return order_.is_lazy(stream); }
  bool is_per_thread(Stream stream) const noexcept;
  bool is_capturing(Stream stream) const;

  void register_stream(Stream stream) { order_.register_stream(stream); }
  void retire_stream(Stream stream);

  void confine() noexcept;
  bool confined() const noexcept { return confined_; }

  // While a capture is open, any lazy stream may join it, so none is called but the caller's own.
  void open_capture() noexcept;
  void close_capture() noexcept { --captures_; }
  bool any_capture() const noexcept { return captures_ != 0; }

  // Valid until another stream is named. Throws `operation_failed` if it finds the stream
  // capturing.
  Taker taker(Stream stream);

  // The first gives nothing if it finds the stream capturing.
  std::optional<Mark> try_mark(Stream stream) noexcept;
  Mark mark(Stream stream) noexcept;
  Marks mark_free(Stream stream) noexcept;
  Mark mark_device() noexcept;
  void join(Marks& marks, Mark mark) noexcept;
  void join(Marks& marks, const Marks& others) noexcept;

  // A hint of where a stream's own memory is.
  void set_last_free(const Marks& marks, Address address) noexcept;
  Address last_free(LineId line) const noexcept {
    return lines_[confined_ ? lines_[line].home : line].last_free;
  }

  // These call no driver.
  bool known_finished(Mark mark) const noexcept { return mark.time <= lines_[mark.line].finished; }
  bool known_finished(const Marks& marks) const noexcept;
  bool known_before(Mark mark, const Taker& taker) const noexcept;
  bool all_known_before(const Taker& taker) const noexcept;

  // Whether this is the lazy stream that was named last, and no other has work on free memory.
  bool is_alone(Stream stream) const noexcept {
    return is_last_lazy(stream) && all_known_before({stream, last_lazy_});
  }

  // Each line is polled at most once in a round.
  void begin_round() noexcept;
  bool finished(Mark mark);
  void poll_all();

  // The same, but a mark that has not finished becomes a candidate for `obstacle`.
  bool require(Mark mark);
  bool require(const Marks& marks);

  bool can_order(Mark mark, const Taker& taker);

  // Makes the taker's later work follow the mark. False if that cannot be done.
  bool try_order(Mark mark, const Taker& taker);

  // The oldest mark that was required in this round, and that the host could wait for.
  std::optional<HostWait> obstacle(std::uint64_t latest_time = unlimited) noexcept;
  bool owes_device_wait() const noexcept;     // for a mark that has no fence, and will get none
  bool may_wait_for_device() const noexcept;  // it would end no capture that can be seen
  HostWait whole_device() noexcept;
  void note_waited(const HostWait& wait) noexcept;
  void wait_for_all() noexcept;

  // Adds the size under the first of the lines that is not known to have finished, if any.
  void count(const Marks& marks, std::size_t size, std::map<LineId, std::size_t>& bytes) const;

  std::uint64_t now() const noexcept { return clock_; }
  std::string name(LineId line) const;
  std::uint64_t stream_waits() const noexcept { return stream_waits_; }
  std::uint64_t host_waits() const noexcept { return host_waits_; }

 private:
  static constexpr LineId device_line = 0;
  static constexpr std::size_t max_fences = 256;

  struct Point {
    std::uint64_t time = 0;
    Fence fence;
  };

  struct Line {
    std::optional<std::uint64_t> id{};  // of its stream, until that is retired
    Stream stream{};
    bool lazy = false;
    bool spare = false;
    bool is_home = false;
    LineId home = device_line;  // which stands for none
    std::uint64_t latest = 0;
    std::uint64_t finished = 0;
    std::uint64_t polled_in = 0;
    Address last_free = 0;
    std::vector<Point> points{};  // the oldest first
    Marks waited{};               // of other lines

    bool busy() const noexcept { return latest > finished; }
    bool uncovered() const noexcept {
      return busy() && (points.empty() || points.back().time < latest);
    }
  };

  bool is_last_lazy(Stream stream) const noexcept {
    return lines_[last_lazy_].lazy && lines_[last_lazy_].stream == stream;
  }

  bool knows_no_capture() const noexcept { return !any_capture() && suspects_.empty(); }
  bool is_own(LineId line, const Taker& taker) const noexcept;
  std::uint64_t home_id(Stream stream, std::uint64_t id) const noexcept;
  LineId find_line(std::uint64_t id, Stream stream, bool lazy);
  Mark mark_line(LineId id) noexcept;
  std::optional<LineId> try_identify(Stream stream);
  LineId add_line(std::uint64_t id, Stream stream, bool lazy);
  void sweep();
  Mark advance(LineId id) noexcept;
  void poll(Line& line);
  void record(Line& line);
  void cover(Line& line);
  void finish(Line& line, std::uint64_t time) noexcept;
  const Point* covering(Mark mark) const noexcept;

  Place place_;
  Device* device_;
  bool host_writes_ = queued() && place_.host_accessible();
  bool confined_ = false;
  StreamOrder order_;  // for its registrations
  std::vector<Line> lines_{1};
  std::unordered_map<std::uint64_t, LineId> by_id_;
  std::vector<LineId> spares_;
  LineId last_lazy_ = device_line;
  std::size_t sweep_at_ = 16;
  std::size_t busy_lines_ = 0;
  std::size_t captures_ = 0;
  std::set<Stream> suspects_;  // seen in a capture that was not announced, and not since
  std::uint64_t clock_ = 0;
  std::uint64_t barrier_ = 0;  // a wait for the device that is under way covers marks up to here
  std::uint64_t round_ = 1;
  Mark obstacle_;
  std::uint64_t stream_waits_ = 0;
  std::uint64_t host_waits_ = 0;
};

}  // namespace tenure::pool
