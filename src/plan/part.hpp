// A planning problem as the solvers see it: buffers that share no moment with any outside it.
//
// Time is cut into sections, the moments at which no other moment has more buffers live, and
// memory into units of `grain` bytes. Immutable once made, so threads share it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "base/arithmetic.hpp"
#include "tenure/plan.hpp"

namespace tenure::plan {

using Units = std::uint64_t;
using Index = std::uint32_t;         // of an item, or of a section
using Offsets = std::vector<Units>;  // by item, from the part's base

constexpr Units nowhere = std::numeric_limits<Units>::max();

struct Item {
  Index first = 0;  // section
  Index end = 0;    // the section after its last
  Units size = 0;
  Units alignment = 1;
  Units fixed = nowhere;
  std::size_t bytes = 0;   // at most `size` grains; what counts if it is the highest
  std::int64_t lower = 0;  // in the caller's time
  std::int64_t upper = 0;
  Index buffer = 0;  // in the caller's list

  std::uint64_t duration() const noexcept {
    return static_cast<std::uint64_t>(upper) - static_cast<std::uint64_t>(lower);
  }

  bool unconstrained() const noexcept { return alignment == 1 && fixed == nowhere; }

  // The lowest offset that it may have from `floor` up, or `nowhere`.
  Units lowest_from(Units floor) const noexcept {
    if (fixed != nowhere) {
      return fixed >= floor ? fixed : nowhere;
    }
    return alignment == 1 ? floor : divide_up(floor, alignment) * alignment;
  }
};

struct Part {
  std::vector<Item> items;  // by first section
  Index sections = 0;
  Units base = 0;
  std::size_t grain = 1;
  std::vector<Units> loads;  // by section: the sizes of its items
  std::uint64_t area = 0;    // the sections of each item, summed

  std::size_t height_bytes(const Offsets& offsets) const noexcept {
    std::size_t height = 0;
    for (std::size_t i = 0; i < items.size(); ++i) {
      height = std::max(height, (base + offsets[i]) * grain + items[i].bytes);
    }
    return height;
  }
};

// Of items whose `first` and `end` are sections of a larger whole.
Part make_part(std::span<const Item> items, Units base, std::size_t grain);

struct Division {
  std::vector<Part> parts;
  std::vector<std::size_t> offsets;  // by buffer, in bytes, of those that are in no part
  std::size_t peak_live_bytes = 0;
  std::size_t lower_bound_bytes = 0;   // that, or the end of a buffer at its lowest offset
  std::size_t least_height_bytes = 0;  // with the padding; covers the buffers in no part too
  std::size_t hidden_padding = 0;      // the most by which an item's `bytes` exceed its buffer's
};

// The buffers have been admitted. Those that span all the others that they meet are stacked at the
// bottom here, which loses nothing and lets the rest fall into parts.
Division divide(std::span<const Lifetime> buffers, std::optional<std::size_t> capacity);

}  // namespace tenure::plan
