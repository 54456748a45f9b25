#include "verdict/cuts.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/arithmetic.hpp"

namespace tenure::verdict {
namespace {

using trace::BlockId;
using Kinds = std::vector<std::uint64_t>;  // by block
using KeyedBlocks = std::vector<std::pair<std::uint64_t, BlockId>>;

Kinds kinds_by_size(const trace::Trace& trace) {
  Kinds kinds(trace.sizes.size());
  for (BlockId block = 0; block < kinds.size(); ++block) {
    kinds[block] = likeness(trace, block, true);
  }
  return kinds;
}

// By stack, and by how soon the block is freed. Neither changes with the size of the batch.
Kinds kinds_by_lifetime(const trace::Trace& trace) {
  Kinds kinds = lifetimes_of(trace);
  for (BlockId block = 0; block < kinds.size(); ++block) {
    kinds[block] = likeness(trace, block, false) + std::min(kinds[block], lasting);
  }
  return kinds;
}

// The kind of each block together with those of so many before it.
Kinds in_sequence(const Kinds& kinds, std::size_t before) {
  Kinds joined(kinds.size());
  for (std::size_t block = 0; block < kinds.size(); ++block) {
    for (std::size_t other = saturating_subtract(block, before); other <= block; ++other) {
      joined[block] = std::rotl(joined[block], 29) * 0xd6e8feb86659fd93 + kinds[other];
    }
  }
  return joined;
}

KeyedBlocks by_kind(const trace::Trace& trace, const Kinds& kinds) {
  KeyedBlocks keyed;
  for (auto block = static_cast<BlockId>(trace.live_at_start); block < kinds.size(); ++block) {
    keyed.emplace_back(kinds[block], block);
  }
  return keyed;
}

// The first block of each run that has one stack.
KeyedBlocks by_visit(const trace::Trace& trace) {
  KeyedBlocks keyed;
  std::uint32_t last = 0;
  for (auto block = static_cast<BlockId>(trace.live_at_start); block < trace.sizes.size();
       ++block) {
    const trace::Origin origin = trace.origin_of(block);
    if (!trace.is_mapped(origin) && std::exchange(last, origin.stack) != origin.stack) {
      keyed.emplace_back(origin.stack, block);
    }
  }
  return keyed;
}

}  // namespace

std::vector<std::size_t> lifetimes_of(const trace::Trace& trace) {
  std::vector<std::size_t> lifetimes(trace.sizes.size(), unlimited);
  BlockId newest = 0;
  for (const trace::Event& event : trace.events) {
    if (event.action == trace::Event::Action::allocate) {
      newest = event.block;
    } else if (event.action == trace::Event::Action::free) {
      lifetimes[event.block] = newest - event.block;
    }
  }
  return lifetimes;
}

Cut visits_to(const trace::Trace& trace, std::uint32_t stack) {
  Cut cut;
  for (const auto& [key, block] : by_visit(trace)) {
    if (key == stack) {
      cut.push_back(block);
    }
  }
  return cut;
}

// Without stacks, no single size may come just once in a step, but some sequence does.
std::vector<Cut> cuts_of(const trace::Trace& trace, const Steps& positions, std::size_t least,
                         CutBy by) {
  std::vector<Cut> cuts;
  const auto add = [&](KeyedBlocks keyed) {
    std::sort(keyed.begin(), keyed.end());
    Cut cut;
    for (std::size_t index = 0; index < keyed.size(); ++index) {
      cut.push_back(keyed[index].second);
      if (index + 1 < keyed.size() && keyed[index + 1].first == keyed[index].first) {
        continue;
      }
      if (cut.size() >= least &&
          fills_the_trace(positions, cut.front(), cut[cut.size() - 2], cut.back(),
                          (cut.back() - cut.front()) / (cut.size() - 1))) {
        cuts.push_back(cut);
      }
      cut.clear();
    }
  };
  add(by_visit(trace));
  if (by == CutBy::anything) {
    const Kinds sizes = kinds_by_size(trace);
    add(by_kind(trace, sizes));
    add(by_kind(trace, in_sequence(sizes, 3)));
    const Kinds lifetimes = kinds_by_lifetime(trace);
    add(by_kind(trace, lifetimes));
    add(by_kind(trace, in_sequence(lifetimes, 7)));
  }
  std::sort(cuts.begin(), cuts.end(), [](const Cut& a, const Cut& b) {
    return a.size() != b.size() ? a.size() > b.size() : a < b;
  });
  return cuts;
}

}  // namespace tenure::verdict
