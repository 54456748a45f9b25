#include "allocators/pool/timelines.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "base/undo.hpp"
#include "tenure/error.hpp"

namespace tenure::pool {

Timelines::Timelines(Place place) : place_(place), device_(device_of(place)), order_(place) {}

bool Timelines::is_per_thread(Stream stream) const noexcept {
  return queued() && device_->is_per_thread(stream);
}

bool Timelines::is_capturing(Stream stream) const {
  return tenure::is_capturing(place_, stream);
}

void Timelines::retire_stream(Stream stream) {
  const bool has_line = queued() && is_lazy(stream) && !device_->is_default(stream);
  const auto entry = has_line ? by_id_.find(order_.identify(stream)) : by_id_.end();
  order_.retire_stream(stream);
  if (entry != by_id_.end()) {
    Line& line = lines_[entry->second];
    succeeds([&] { cover(line); });
    line.lazy = false;
    line.id.reset();
    by_id_.erase(entry);
    // Its home's marks say nothing of its own work, so the handle's next stream gets a new one.
    if (const auto home = by_id_.extract(home_id(stream, 0))) {
      lines_[home.mapped()].id.reset();
    }
  }
}

void Timelines::confine() noexcept {
  confined_ = queued();
  last_lazy_ = device_line;  // so that each line gets its home before it is used again
}

// By handle, so that streams which come and go do not each keep memory. Their own marks tell them
// apart.
std::uint64_t Timelines::home_id(Stream stream, std::uint64_t id) const noexcept {
  constexpr std::uint64_t home_bit = std::uint64_t{1} << 62;
  constexpr std::uint64_t per_thread_bit = std::uint64_t{1} << 61;
  if (device_->is_per_thread(stream)) {
    return home_bit | per_thread_bit | id;
  }
  return home_bit | (device_->is_default(stream) ? 0 : stream.handle);
}

void Timelines::open_capture() noexcept {
  if (captures_++ == 0) {
    for (Line& line : lines_) {
      succeeds([&] { cover(line); });
    }
  }
}

std::optional<LineId> Timelines::try_identify(Stream stream) {
  if (is_last_lazy(stream)) {
    return last_lazy_;
  }
  const bool lazy = is_lazy(stream);
  const std::optional<std::uint64_t> id =
      lazy ? order_.identify(stream) : device_->identify(stream);
  if (!id) {
    return std::nullopt;
  }
  suspects_.erase(stream);
  if (spares_.empty() && lines_.size() >= sweep_at_ && !by_id_.contains(*id)) {
    sweep();
  }
  LineId home = device_line;
  if (confined_) {
    home = find_line(home_id(stream, *id), stream, false);
    lines_[home].is_home = true;
  }
  const LineId line = find_line(*id, stream, lazy);
  lines_[line].home = home;
  last_lazy_ = lazy ? line : last_lazy_;
  return line;
}

LineId Timelines::find_line(std::uint64_t id, Stream stream, bool lazy) {
  const auto known = by_id_.find(id);
  return known != by_id_.end() ? known->second : add_line(id, stream, lazy);
}

LineId Timelines::add_line(std::uint64_t id, Stream stream, bool lazy) {
  if (spares_.empty()) {
    lines_.push_back({.spare = true});
    spares_.push_back(static_cast<LineId>(lines_.size() - 1));
  }
  const LineId slot = spares_.back();
  by_id_.emplace(id, slot);
  spares_.pop_back();
  lines_[slot] = {.id = id, .stream = stream, .lazy = lazy, .finished = lines_[slot].finished};
  return slot;
}

// Nobody says when a stream that is not registered has gone, so any that has finished may have.
void Timelines::sweep() {
  for (LineId slot = device_line + 1; slot < lines_.size(); ++slot) {
    Line& line = lines_[slot];
    if (!line.lazy && !line.spare && slot != lines_[last_lazy_].home) {
      poll(line);
      if (!line.busy()) {
        spares_.push_back(slot);
        line.spare = true;
        if (line.id) {
          by_id_.erase(*line.id);
        }
      }
    }
  }
  sweep_at_ = 2 * (lines_.size() - spares_.size()) + 16;
}

Taker Timelines::taker(Stream stream) {
  if (!queued() || host_writes()) {
    return {stream};
  }
  if (const std::optional<LineId> line = try_identify(stream)) {
    return {stream, *line};
  }
  throw Error(ErrorCode::operation_failed,
              "stream " + to_hex(stream.handle) +
                  " is capturing a graph that the pool was not told of; see GraphCapture");
}

// Marks that would share their fence share their time too, so that their ranges merge.
Mark Timelines::advance(LineId id) noexcept {
  Line& line = lines_[id];
  if (!(line.lazy || line.is_home) || !line.uncovered() || line.latest <= barrier_) {
    busy_lines_ += line.busy() ? 0 : 1;
    line.latest = ++clock_;
  }
  return {id, line.latest};
}

std::optional<Mark> Timelines::try_mark(Stream stream) noexcept {
  if (!queued()) {
    return Mark{};
  }
  std::optional<LineId> id;
  if (!succeeds([&] { id = try_identify(stream); })) {
    return mark_device();
  }
  return id ? std::optional(mark_line(*id)) : std::nullopt;
}

Mark Timelines::mark_line(LineId id) noexcept {
  const Mark mark = advance(id);
  if (Line& line = lines_[id]; !line.lazy) {
    succeeds([&] { record(line); });
  } else if (any_capture() || host_writes() || confined_) {
    succeeds([&] { cover(line); });
  }
  return mark;
}

Mark Timelines::mark(Stream stream) noexcept {
  if (is_last_lazy(stream) && !any_capture() && !host_writes() && !confined_) {
    return advance(last_lazy_);
  }
  if (const std::optional<Mark> mark = try_mark(stream)) {
    return *mark;
  }
  succeeds([&] { suspects_.insert(stream); });
  return mark_device();
}

Marks Timelines::mark_free(Stream stream) noexcept {
  std::optional<LineId> id;
  if (!confined_) {
    return Marks(mark(stream));
  }
  if (!succeeds([&] { id = try_identify(stream); })) {
    return Marks(mark_device());
  }
  if (!id) {
    return Marks(mark(stream));  // it is capturing, so this is the device's
  }
  Marks marks(advance(lines_[*id].home));
  if (!lines_[*id].lazy) {
    join(marks, mark_line(*id));
  }
  return marks;
}

Mark Timelines::mark_device() noexcept {
  return queued() ? advance(device_line) : Mark{};
}

void Timelines::join(Marks& marks, Mark mark) noexcept {
  if (!succeeds([&] { marks.add(mark); })) {
    marks = Marks(mark_device());
  }
}

void Timelines::join(Marks& marks, const Marks& others) noexcept {
  others.all([&](Mark mark) {
    join(marks, mark);
    return true;
  });
}

void Timelines::set_last_free(const Marks& marks, Address address) noexcept {
  marks.all([&](Mark mark) {
    lines_[mark.line].last_free = address;
    return true;
  });
}

void Timelines::poll(Line& line) {
  while (!line.points.empty() && line.points.front().fence.passed()) {
    finish(line, line.points.front().time);
  }
}

void Timelines::record(Line& line) {
  line.points.push_back({line.latest, device_->record(line.stream)});
  if (line.points.size() % 16 == 0) {
    poll(line);
  }
  // The oldest fences show progress, and the newest cover what is reused soonest.
  if (line.points.size() > max_fences) {
    line.points.erase(line.points.begin() + max_fences / 2);
  }
}

// A fence on an idle stream may take a moment to pass, so that is asked first.
void Timelines::cover(Line& line) {
  if (line.lazy && line.uncovered()) {
    if (const std::optional<bool> idle = device_->is_idle(line.stream)) {
      *idle ? finish(line, line.latest) : record(line);
    }
  }
}

void Timelines::finish(Line& line, std::uint64_t time) noexcept {
  busy_lines_ -= line.busy() && time >= line.latest ? 1 : 0;
  line.finished = std::max(line.finished, time);
  std::erase_if(line.points, [&](const Point& point) { return point.time <= time; });
}

const Timelines::Point* Timelines::covering(Mark mark) const noexcept {
  const std::vector<Point>& points = lines_[mark.line].points;
  const auto point = std::partition_point(points.begin(), points.end(),
                                          [&](const Point& at) { return at.time < mark.time; });
  return point != points.end() ? &*point : nullptr;
}

bool Timelines::known_finished(const Marks& marks) const noexcept {
  return marks.all([&](Mark mark) { return known_finished(mark); });
}

bool Timelines::is_own(LineId line, const Taker& taker) const noexcept {
  return line == taker.line ||
         (confined_ && taker.line != Taker::host && line == lines_[taker.line].home);
}

bool Timelines::known_before(Mark mark, const Taker& taker) const noexcept {
  return is_own(mark.line, taker) || known_finished(mark) ||
         (taker.line != Taker::host && !confined_ && lines_[taker.line].waited.covers(mark));
}

bool Timelines::all_known_before(const Taker& taker) const noexcept {
  if (taker.line == Taker::host) {
    return busy_lines_ == 0;
  }
  const Line& own = lines_[taker.line];
  return busy_lines_ == (own.busy() ? 1U : 0U) + (confined_ && lines_[own.home].busy() ? 1U : 0U);
}

void Timelines::begin_round() noexcept {
  ++round_;
  obstacle_ = {};
}

bool Timelines::finished(Mark mark) {
  Line& line = lines_[mark.line];
  if (!known_finished(mark) && std::exchange(line.polled_in, round_) != round_) {
    poll(line);
  }
  if (!known_finished(mark) && covering(mark) == nullptr && !any_capture()) {
    cover(line);
  }
  return known_finished(mark);
}

void Timelines::poll_all() {
  for (LineId line = 0; line < lines_.size(); ++line) {
    finished({line, lines_[line].latest});
  }
}

void Timelines::count(const Marks& marks, std::size_t size,
                      std::map<LineId, std::size_t>& bytes) const {
  marks.all([&](Mark mark) {
    if (!known_finished(mark)) {
      bytes[mark.line] += size;
    }
    return known_finished(mark);
  });
}

bool Timelines::require(Mark mark) {
  if (finished(mark)) {
    return true;
  }
  // Waiting for the device would end a capture, and a lazy line has no fence only during one.
  const bool can_wait =
      covering(mark) != nullptr || (!lines_[mark.line].lazy && knows_no_capture());
  if (can_wait && (obstacle_.time == 0 || mark.time < obstacle_.time)) {
    obstacle_ = mark;
  }
  return false;
}

bool Timelines::require(const Marks& marks) {
  return marks.all([&](Mark mark) { return require(mark); });
}

bool Timelines::can_order(Mark mark, const Taker& taker) {
  return known_before(mark, taker) || finished(mark) ||
         (taker.line != Taker::host && !confined_ && covering(mark) != nullptr) || require(mark);
}

bool Timelines::try_order(Mark mark, const Taker& taker) {
  if (!can_order(mark, taker)) {
    return false;
  }
  if (!known_before(mark, taker)) {
    const Point& point = *covering(mark);
    point.fence.hold(place_, taker.stream);
    ++stream_waits_;
    lines_[taker.line].waited.add({mark.line, point.time});
  }
  return true;
}

std::optional<HostWait> Timelines::obstacle(std::uint64_t latest_time) noexcept {
  if (obstacle_.time == 0 || obstacle_.time > latest_time) {
    return std::nullopt;
  }
  if (const Point* point = covering(obstacle_)) {
    return HostWait{{obstacle_.line, point->time}, point->fence};
  }
  return may_wait_for_device() ? std::optional(whole_device()) : std::nullopt;
}

// Lazy streams are not asked in the usual course, so a capture on one is first seen here.
bool Timelines::may_wait_for_device() const noexcept {
  return knows_no_capture() && std::none_of(lines_.begin(), lines_.end(), [&](const Line& line) {
           bool capturing = false;
           succeeds([&] { capturing = line.lazy && is_capturing(line.stream); });
           return capturing;
         });
}

bool Timelines::owes_device_wait() const noexcept {
  return std::any_of(lines_.begin(), lines_.end(),
                     [](const Line& line) { return !line.lazy && line.uncovered(); });
}

HostWait Timelines::whole_device() noexcept {
  barrier_ = clock_;
  return {{device_line, clock_}};
}

void Timelines::note_waited(const HostWait& wait) noexcept {
  ++host_waits_;
  if (wait.fence.recorded()) {
    finish(lines_[wait.mark.line], wait.mark.time);
    return;
  }
  suspects_.clear();
  for (Line& line : lines_) {
    finish(line, wait.mark.time);
  }
}

void Timelines::wait_for_all() noexcept {
  bool covered = true;
  for (Line& line : lines_) {
    succeeds([&] { cover(line); });
    covered = covered && !line.uncovered();
    if (!line.points.empty()) {
      wait_out(line.points.back().fence, place_);
    }
  }
  if (!covered) {
    wait_out(place_);
  }
}

std::string Timelines::name(LineId line) const {
  if (line == device_line) {
    return "the whole device";
  }
  const Stream stream = lines_[line].stream;
  return device_->is_default(stream) ? "the default stream" : "stream " + to_hex(stream.handle);
}

}  // namespace tenure::pool
