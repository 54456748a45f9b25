#include "plan/valley_fill.hpp"

#include <bit>
#include <numeric>
#include <utility>

namespace tenure::plan {

ValleyFill::ValleyFill(const Part& part)
    : part_(part), nodes_(2 * std::bit_ceil(part.items.size())), leaves_(part.items.size()) {
  std::vector<Index> items(part.items.size());
  std::iota(items.begin(), items.end(), 0);
  build(items, 1, true);
}

void ValleyFill::build(std::span<Index> items, std::size_t node, bool by_first) {
  if (items.empty()) {
    return;
  }
  if (node >= nodes_.size() / 2) {
    leaves_[items[0]] = node;
    return;
  }
  const std::size_t half = items.size() / 2;
  const auto key = by_first ? &Item::first : &Item::end;
  std::nth_element(items.begin(), items.begin() + static_cast<std::ptrdiff_t>(half), items.end(),
                   [&](Index a, Index b) { return part_.items[a].*key < part_.items[b].*key; });
  build(items.first(half), 2 * node, !by_first);
  build(items.subspan(half), 2 * node + 1, !by_first);
}

void ValleyFill::refresh(std::size_t node) noexcept {
  const Node& left = nodes_[2 * node];
  const Node& right = nodes_[2 * node + 1];
  nodes_[node] = {std::min(left.rank, right.rank), std::max(left.latest_first, right.latest_first),
                  std::min(left.earliest_end, right.earliest_end)};
}

void ValleyFill::find(std::size_t node, const Plateau& valley, Index& rank) noexcept {
  ++visits_;
  const Node& here = nodes_[node];
  if (here.rank >= rank || here.latest_first < valley.first || here.earliest_end > valley.end) {
    return;
  }
  if (node >= nodes_.size() / 2) {
    rank = here.rank;
    return;
  }
  const std::size_t better = 2 * node + (nodes_[2 * node + 1].rank < nodes_[2 * node].rank ? 1 : 0);
  find(better, valley, rank);
  find(better ^ 1, valley, rank);
}

bool ValleyFill::place(std::span<const Index> order, Offsets& offsets, Effort& effort) {
  for (Index rank = 0; rank < order.size(); ++rank) {
    const Item& item = part_.items[order[rank]];
    nodes_[leaves_[order[rank]]] = {rank, item.first, item.end};
  }
  for (std::size_t node = nodes_.size() / 2 - 1; node > 0; --node) {
    refresh(node);
  }
  offsets.resize(order.size());

  // The plateaus to the left step down towards the one at hand. Both ends are walls.
  std::vector<Plateau> left{{0, 0, nowhere}};
  std::vector<Plateau> right{{part_.sections, part_.sections, nowhere}, {0, part_.sections, 0}};
  while (nodes_[1].rank != none && !effort.cancelled()) {
    Plateau here = right.back();
    right.pop_back();
    if (left.back().level < here.level) {
      right.push_back(std::exchange(here, left.back()));
      left.pop_back();
    } else if (left.back().level == here.level) {
      here.first = left.back().first;
      left.pop_back();
    }
    for (; right.back().level == here.level; right.pop_back()) {
      here.end = right.back().end;
    }
    if (right.back().level < here.level) {
      left.push_back(here);
      continue;
    }
    Index rank = none;
    find(1, here, rank);
    if (rank == none) {
      right.push_back({here.first, here.end, std::min(left.back().level, right.back().level)});
      continue;
    }
    const Index i = order[rank];
    const Item& item = part_.items[i];
    offsets[i] = item.lowest_from(here.level);
    nodes_[leaves_[i]] = {};
    for (std::size_t node = leaves_[i] / 2; node > 0; node /= 2) {
      refresh(node);
    }
    for (const Plateau piece : {Plateau{item.end, here.end, here.level},
                                Plateau{item.first, item.end, offsets[i] + item.size},
                                Plateau{here.first, item.first, here.level}}) {
      if (piece.first != piece.end) {
        right.push_back(piece);
      }
    }
  }
  effort.spend(4 * std::exchange(visits_, 0) + 100 * order.size());
  return !effort.cancelled();
}

}  // namespace tenure::plan
