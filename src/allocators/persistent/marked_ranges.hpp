// Which bytes of one slice carry which failure. Ranges are disjoint and never empty.
//
// Not thread-safe. A call that throws leaves every byte as it was.
#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <optional>

#include "base/invariant.hpp"
#include "tenure/persistent/failure.hpp"

namespace tenure::persistent {

class MarkedRanges {
 public:
  bool empty() const noexcept { return marks_.empty(); }
  void clear() noexcept { marks_.clear(); }

  void mark(std::size_t begin, std::size_t end, const Failure& failure) {
    if (begin != end) {
      split(begin);
      split(end);
      const auto mark = marks_.insert_or_assign(begin, Mark{end, failure}).first;
      marks_.erase(std::next(mark), marks_.lower_bound(end));
    }
  }

  void clear(std::size_t begin, std::size_t end) {
    if (begin != end) {
      split(begin);
      split(end);
      marks_.erase(marks_.lower_bound(begin), marks_.lower_bound(end));
    }
  }

  std::optional<Failure> find(std::size_t begin, std::size_t end) const {
    auto mark = marks_.upper_bound(begin);
    if (mark != marks_.begin() && std::prev(mark)->second.end > begin) {
      --mark;
    }
    if (begin == end || mark == marks_.end() || mark->first >= end) {
      return std::nullopt;
    }
    return mark->second.failure;
  }

  void check(std::size_t size) const {
    std::size_t reached = 0;
    for (const auto& [begin, mark] : marks_) {
      invariant(reached <= begin && begin < mark.end, "marks are disjoint and not empty");
      reached = mark.end;
    }
    invariant(reached <= size, "marks lie in a live slice");
  }

 private:
  struct Mark {
    std::size_t end;
    Failure failure;
  };

  void split(std::size_t at) {
    const auto next = marks_.lower_bound(at);
    if (next != marks_.begin() && std::prev(next)->second.end > at) {
      Mark& whole = std::prev(next)->second;
      marks_.emplace_hint(next, at, whole);
      whole.end = at;
    }
  }

  std::map<std::size_t, Mark> marks_;  // by first byte
};

}  // namespace tenure::persistent
