// Points in the work of streams, which cost nothing to take. `Timelines` gives them their meaning.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tenure/stream.hpp"

namespace tenure::pool {

using LineId = std::uint32_t;

// All that one stream had queued at some time. Time 0 stands for no work at all.
struct Mark {
  LineId line = 0;
  std::uint64_t time = 0;

  friend bool operator==(const Mark&, const Mark&) = default;
};

// The latest mark of each of some streams. One of them takes no heap.
class Marks {
 public:
  Marks() = default;
  explicit Marks(Mark mark) noexcept : first_(mark) {}

  void add(Mark mark) {
    if (mark.time == 0) {
      return;
    }
    const auto same_line = [&](Mark other) { return other.line == mark.line; };
    if (first_.time == 0 || same_line(first_)) {
      first_ = {mark.line, std::max(first_.time, mark.time)};
    } else if (const auto known = std::find_if(more_.begin(), more_.end(), same_line);
               known != more_.end()) {
      known->time = std::max(known->time, mark.time);
    } else {
      more_.push_back(mark);
    }
  }

  template <typename Predicate>
  bool all(Predicate holds) const {
    return first_.time == 0 || (holds(first_) && std::all_of(more_.begin(), more_.end(), holds));
  }

  bool covers(Mark mark) const noexcept {
    return !all([&](Mark own) { return own.line != mark.line || own.time < mark.time; });
  }

  friend bool operator==(const Marks&, const Marks&) = default;

 private:
  Mark first_;
  std::vector<Mark> more_;
};

// Who is about to use some memory: a stream, which can be made to wait, or the host or a graph,
// which obey no stream and so need the work on it to be over.
struct Taker {
  static constexpr LineId host = ~LineId{0};

  Stream stream{};
  LineId line = host;
};

}  // namespace tenure::pool
