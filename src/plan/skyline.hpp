// A partial plan that grows from the bottom up, and can be taken back step by step.
//
// Each section has a floor below which nothing more is placed. A level is twice an offset, plus one
// if the section is closed there: no item starts at exactly that offset. Not thread-safe.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "plan/part.hpp"

namespace tenure::plan {

using Level = std::uint64_t;

constexpr Level level_of(Units offset) noexcept {
  return 2 * offset;
}

struct Sections {
  Index first = 0;
  Index end = 0;

  bool meets(Sections other) const noexcept { return first < other.end && other.first < end; }

  void include(Sections other) noexcept {
    first = std::min(first, other.first);
    end = std::max(end, other.end);
  }
};

// Why a partial plan cannot be completed. Only the state of `cause` plays a part.
struct Conflict {
  Index section = 0;
  Sections cause;
};

class Skyline {
 public:
  explicit Skyline(const Part& part);

  // With nothing placed. `highest` has the highest offset that each item may take.
  void reset(Offsets highest);

  std::size_t mark() const noexcept { return trail_.size(); }
  void undo(std::size_t mark) noexcept;

  // These two return false, and set `conflict`, if what is left no longer fits under `ceiling`.
  bool place(Index item, Level level, Units ceiling);
  bool raise(Sections sections, Level level, Units ceiling);

  void remove(Index item);  // it has found a place elsewhere
  void ban(Index item, Level level) { set(banned_[item], level); }

  bool is_left(Index item) const noexcept { return lowest_[item] != nowhere; }

  // Whether it is worth trying at `level`, given that it lies in a valley of that level.
  bool may_start(Index item, Level level) const noexcept;

  Level floor(Index section) const noexcept { return floors_[section]; }
  Units load(Index section) const noexcept { return loads_[section]; }  // of the items left
  bool joins_previous(Index section) const noexcept { return crossing_[section] != 0; }

  std::span<const Index> items_in(Index section) const noexcept { return covering_[section]; }
  Index first_item_from(Index section) const noexcept { return starts_[section]; }

  const Conflict& conflict() const noexcept { return conflict_; }
  std::uint64_t take_steps() noexcept { return std::exchange(steps_, 0); }

 private:
  void set(std::uint64_t& field, std::uint64_t value) {
    trail_.emplace_back(&field, field);
    field = value;
  }

  bool has_room(Index section, Units ceiling);
  void explain(Index section, Level bound);

  const std::vector<Item>& items_;
  std::vector<std::vector<Index>> covering_;
  std::vector<Index> starts_;

  // By section.
  std::vector<Level> floors_;
  std::vector<Level> tops_;  // of the last item; lower than the floor where room was given up
  std::vector<Units> loads_;
  std::vector<std::uint64_t> crossing_;  // the items left that the previous section has too
  std::vector<Index> witnesses_;         // an item that was low enough when last asked

  // By item.
  std::vector<Level> lowest_;  // the highest floor under it, or `nowhere` once it is placed
  std::vector<Level> banned_;
  Offsets highest_;

  std::vector<std::pair<std::uint64_t*, std::uint64_t>> trail_;
  Conflict conflict_;
  std::uint64_t steps_ = 0;
};

}  // namespace tenure::plan
