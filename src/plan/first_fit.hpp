// Gives each item in turn the lowest offset that is free throughout its life.
//
// Time is cut into blocks that keep their taken ranges merged, so an item costs about the square
// root of their number, and not the number that it meets. Not thread-safe.
#pragma once

#include <span>
#include <vector>

#include "plan/effort.hpp"
#include "plan/part.hpp"

namespace tenure::plan {

class FirstFit {
 public:
  explicit FirstFit(const Part& part);

  // Fixed items go first, wherever they are in `order`. False if it was cancelled.
  bool place(std::span<const Index> order, Offsets& offsets, Effort& effort);

 private:
  struct Taken {
    Units low;
    Units high;
    Index first;
    Index end;
  };

  using Ranges = std::vector<Taken>;  // by `low`

  struct TimeBlock {
    Ranges ever;    // merged, of every item that meets the block
    Ranges always;  // merged, of the items that span it
    Ranges partly;  // the other items, each with its sections
  };

  struct Cursor {
    const Taken* next;
    const Taken* end;
  };

  static void merge_into(Ranges& ranges, Units low, Units high);
  bool spans(const Item& item, Index block) const noexcept;
  Units find(const Item& item, Effort& effort);
  void take(const Item& item, Units offset);

  const Part& part_;
  Index block_sections_;
  std::vector<TimeBlock> blocks_;
  std::vector<Cursor> cursors_;
};

}  // namespace tenure::plan
