#include "plan/first_fit.hpp"

#include <cmath>

namespace tenure::plan {
namespace {

Index sections_per_block(const Part& part) {
  constexpr std::uint64_t most_ranges = 1'000'000;  // if none of them merge
  const auto blocks = static_cast<std::uint64_t>(std::sqrt(static_cast<double>(part.items.size())));
  return static_cast<Index>(std::min<std::uint64_t>(
      part.sections, std::max(divide_up(part.sections, blocks), part.area / most_ranges)));
}

}  // namespace

FirstFit::FirstFit(const Part& part)
    : part_(part),
      block_sections_(sections_per_block(part)),
      blocks_(divide_up(part.sections, block_sections_)) {}

bool FirstFit::place(std::span<const Index> order, Offsets& offsets, Effort& effort) {
  for (TimeBlock& block : blocks_) {
    block.ever.clear();
    block.always.clear();
    block.partly.clear();
  }
  offsets.resize(part_.items.size());
  for (const bool fixed : {true, false}) {
    for (const Index i : order) {
      const Item& item = part_.items[i];
      if ((item.fixed != nowhere) == fixed && !effort.cancelled()) {
        offsets[i] = fixed ? item.fixed : find(item, effort);
        take(item, offsets[i]);
      }
    }
  }
  return !effort.cancelled();
}

bool FirstFit::spans(const Item& item, Index block) const noexcept {
  return item.first <= block * block_sections_ &&
         item.end >= std::min((block + 1) * block_sections_, part_.sections);
}

Units FirstFit::find(const Item& item, Effort& effort) {
  cursors_.clear();
  const auto consult = [&](const Ranges& ranges) {
    cursors_.push_back({ranges.data(), ranges.data() + ranges.size()});
  };
  for (Index block = item.first / block_sections_; block * block_sections_ < item.end; ++block) {
    if (spans(item, block)) {
      consult(blocks_[block].ever);
    } else {
      consult(blocks_[block].always);
      consult(blocks_[block].partly);
    }
  }
  Units offset = 0;
  std::uint64_t steps = 100 + 40 * cursors_.size();
  for (Units before = nowhere; before != offset;) {
    before = offset;
    for (auto& [next, end] : cursors_) {
      for (steps += 2; next != end && next->low < offset + item.size; ++next, steps += 2) {
        if (next->high > offset && next->first < item.end && item.first < next->end) {
          offset = item.lowest_from(next->high);
        }
      }
    }
  }
  effort.spend(steps);
  return offset;
}

void FirstFit::take(const Item& item, Units offset) {
  for (Index index = item.first / block_sections_; index * block_sections_ < item.end; ++index) {
    TimeBlock& block = blocks_[index];
    merge_into(block.ever, offset, offset + item.size);
    if (spans(item, index)) {
      merge_into(block.always, offset, offset + item.size);
    } else {
      const auto above = std::partition_point(block.partly.begin(), block.partly.end(),
                                              [&](const Taken& it) { return it.low <= offset; });
      block.partly.insert(above, {offset, offset + item.size, item.first, item.end});
    }
  }
}

void FirstFit::merge_into(Ranges& ranges, Units low, Units high) {
  const auto begin = std::partition_point(ranges.begin(), ranges.end(),
                                          [&](const Taken& it) { return it.high < low; });
  const auto end =
      std::find_if(begin, ranges.end(), [&](const Taken& it) { return it.low > high; });
  if (begin == end) {
    ranges.insert(begin, {low, high, 0, std::numeric_limits<Index>::max()});
    return;
  }
  begin->low = std::min(begin->low, low);
  begin->high = std::max((end - 1)->high, high);
  ranges.erase(begin + 1, end);
}

}  // namespace tenure::plan
