// Gives values to stretches of offsets. Equal neighbours merge. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>

#include "ranges/range_allocator.hpp"

namespace tenure {

template <typename Value>
class IntervalMap {
 public:
  // Replaces what was there. If it throws, no offset's value has changed.
  void assign(Range range, const Value& value) {
    const auto known = entries_.upper_bound(range.offset);
    if (known != entries_.end() && known->second.start <= range.offset &&
        known->first >= range.end() && known->second.value == value) {
      return;
    }
    Entry entry{range.offset, value};
    cut(range.offset);
    cut(range.end());
    const auto added = entries_.insert_or_assign(range.end(), std::move(entry)).first;
    entries_.erase(entries_.upper_bound(range.offset), added);
    absorb_below(added);
    absorb_below(std::next(added));
  }

  // Calls `visit(part, value)` for the parts of `range` that have a value, in order, until it
  // returns false. Returns false if it did.
  template <typename Visitor>
  bool visit(Range range, Visitor visit) const {
    for (auto entry = entries_.upper_bound(range.offset);
         entry != entries_.end() && entry->second.start < range.end(); ++entry) {
      const std::uint64_t start = std::max(entry->second.start, range.offset);
      if (!visit(Range{start, std::min(entry->first, range.end()) - start}, entry->second.value)) {
        return false;
      }
    }
    return true;
  }

  // The lowest `size` offsets of `range` of which none has a value that is `blocked`. It gives up
  // when it has used its `steps`, one for each blocked stretch.
  template <typename Predicate>
  std::optional<Range> first_gap(Range range, std::uint64_t size, Predicate blocked,
                                 std::size_t& steps) const {
    Range gap{range.offset, size};
    visit(range, [&](Range part, const Value& value) {
      if (part.offset >= gap.end() || gap.end() > range.end()) {
        return false;
      }
      if (blocked(value)) {
        gap.offset = steps != 0 ? part.end() : range.end();
        steps -= steps != 0 ? 1 : 0;
      }
      return true;
    });
    return gap.end() <= range.end() ? std::optional(gap) : std::nullopt;
  }

  template <typename Predicate>
  void erase_if(Predicate gone) {
    std::erase_if(entries_, [&](const auto& entry) { return gone(entry.second.value); });
  }

  void clear() noexcept { entries_.clear(); }
  std::size_t size() const noexcept { return entries_.size(); }

 private:
  struct Entry {
    std::uint64_t start = 0;
    Value value;
  };

  using Entries = std::map<std::uint64_t, Entry>;  // by their ends

  void cut(std::uint64_t offset) {
    const auto entry = entries_.upper_bound(offset);
    if (entry != entries_.end() && entry->second.start < offset) {
      entries_.emplace_hint(entry, offset, entry->second);
      entry->second.start = offset;
    }
  }

  void absorb_below(typename Entries::iterator entry) noexcept {
    if (entry != entries_.begin() && entry != entries_.end()) {
      const auto below = std::prev(entry);
      if (below->first == entry->second.start && below->second.value == entry->second.value) {
        entry->second.start = below->second.start;
        entries_.erase(below);
      }
    }
  }

  Entries entries_;
};

struct GapSearch {
  std::uint64_t size = 0;
  std::uint64_t tail_bound = 0;
  std::size_t steps = ~std::size_t{0};
  std::optional<std::uint64_t> at{};  // if the gap must start there
};

// Finds free offsets of which none has a value that is `blocked`: in the smallest of the first few
// holes that have as many, or else in the tail, up to its bound.
template <typename Value, typename Predicate>
std::optional<Piece> find_gap(const RangeAllocator& ranges, const IntervalMap<Value>& values,
                              GapSearch wanted, Predicate blocked) {
  std::optional<Piece> found;
  const auto search = [&](RangeId id, Range free) {
    if (wanted.at) {
      const bool inside = *wanted.at >= free.offset && *wanted.at + wanted.size <= free.end();
      free = {*wanted.at, inside ? wanted.size : 0};
    }
    if (const std::optional<Range> gap =
            values.first_gap(free, wanted.size, blocked, wanted.steps)) {
      found = {id, *gap};
    }
    return found.has_value();
  };
  int holes_left = 128;
  ranges.visit_holes_upwards(
      wanted.size, [&](RangeId id, Range hole) { return !search(id, hole) && --holes_left > 0; });
  const Range tail = ranges.range(RangeAllocator::tail);
  if (!found && wanted.tail_bound > tail.offset) {
    search(RangeAllocator::tail,
           {tail.offset, std::min(tail.size, wanted.tail_bound - tail.offset)});
  }
  return found;
}

}  // namespace tenure
