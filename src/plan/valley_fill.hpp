// Builds a plan from the bottom up: each valley of the skyline gets the most urgent item that lies
// within it, and one that has none is given up as far as its lower wall.
//
// It knows no fixed offsets. The items are points (first, end) in a k-d tree, so each costs the
// square root of their number at worst. Not thread-safe.
#pragma once

#include <span>
#include <vector>

#include "plan/effort.hpp"
#include "plan/part.hpp"

namespace tenure::plan {

class ValleyFill {
 public:
  explicit ValleyFill(const Part& part);

  // `order` has the most urgent first. False if it was cancelled.
  bool place(std::span<const Index> order, Offsets& offsets, Effort& effort);

 private:
  static constexpr Index none = std::numeric_limits<Index>::max();

  // The leaves are the second half of the nodes. The bounds cover only the items that are left.
  struct Node {
    Index rank = none;  // the lowest below it
    Index latest_first = 0;
    Index earliest_end = none;
  };

  struct Plateau {
    Index first;
    Index end;
    Units level;
  };

  void build(std::span<Index> items, std::size_t node, bool by_first);
  void refresh(std::size_t node) noexcept;
  void find(std::size_t node, const Plateau& valley, Index& rank) noexcept;

  const Part& part_;
  std::vector<Node> nodes_;
  std::vector<std::size_t> leaves_;  // by item
  std::uint64_t visits_ = 0;
};

}  // namespace tenure::plan
