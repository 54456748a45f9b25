#include "verdict/alike_steps.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <span>
#include <unordered_map>
#include <utility>

#include "base/arithmetic.hpp"
#include "verdict/cuts.hpp"

namespace tenure::verdict {
namespace {

using trace::BlockId;

// Fewer stretches are alike by chance.
constexpr std::size_t least_alike = 5;
constexpr std::size_t least_outer = 3;

constexpr std::size_t blocks_in_a_layer = 64;  // at most

// Each takes a walk over all blocks.
constexpr std::size_t most_comparisons = 64;
constexpr std::size_t most_tries = 3;  // among cuts with equally many stretches

// What all but one in twenty of the stretches reach. Those that `counts` leaves out have 0.
std::size_t core_of(std::vector<std::size_t> counts, std::size_t stretches) {
  const std::size_t missing = stretches - counts.size();
  if (missing > stretches / 20) {
    return 0;
  }
  const auto nth = counts.begin() + static_cast<std::ptrdiff_t>(stretches / 20 - missing);
  std::nth_element(counts.begin(), nth, counts.end());
  return *nth;
}

// The share of all work that the core has, or 0 if under a third of the stretches are core to
// that `percent`.
double share_of_core(std::size_t core, std::span<const std::size_t> totals, std::size_t percent) {
  std::size_t all = 0;
  std::size_t plain = 0;
  for (const std::size_t total : totals) {
    all += total;
    plain += 100 * core >= percent * total ? 1 : 0;
  }
  return all == 0 ? 1
         : 3 * plain < totals.size()
             ? 0
             : static_cast<double>(core * totals.size()) / static_cast<double>(all);
}

// The first stretch has the warm-up in it, and is left out here and below.
double share_by_length(const Cut& cut) {
  std::vector<std::size_t> lengths;
  for (std::size_t index = 2; index < cut.size(); ++index) {
    lengths.push_back(cut[index] - cut[index - 1]);
  }
  // Stretches of a block or two are often alike by chance.
  const std::size_t core = core_of(lengths, lengths.size());
  const double share = share_of_core(core, lengths, 85);
  return core > 2 || share > 0.9 ? share : 0;
}

// Whether its short stretches do what a step does: build up a good part of all that ever comes and
// goes at once, and let it go. A loop over parameters or scalars does not.
bool rises_and_falls(const trace::Trace& trace, const Steps& positions, const Cut& cut) {
  std::vector<std::pair<std::size_t, std::size_t>> stretches;  // length, and the deepest fall
  std::size_t deepest = 0;
  for (std::size_t index = 2; index < cut.size(); ++index) {
    std::size_t below_top = 0;
    std::size_t fall = 0;
    for (std::size_t at = positions[cut[index - 1]]; at < positions[cut[index]]; ++at) {
      const trace::Event& event = trace.events[at];
      const std::size_t size =
          trace.is_mapped(trace.origin_of(event.block)) || event.action == trace::Event::Action::use
              ? 0
              : trace.sizes[event.block];
      below_top = event.action == trace::Event::Action::free ? below_top + size
                                                             : saturating_subtract(below_top, size);
      fall = std::max(fall, below_top);
    }
    stretches.emplace_back(cut[index] - cut[index - 1], fall);
    deepest = std::max(deepest, fall);
  }
  std::nth_element(stretches.begin(), stretches.begin() + std::ssize(stretches) / 3,
                   stretches.end());
  const std::size_t usual_length = stretches[stretches.size() / 3].first;
  std::size_t short_ones = 0;
  std::size_t deep_ones = 0;
  for (const auto& [length, fall] : stretches) {
    if (85 * length <= 100 * usual_length) {
      ++short_ones;
      deep_ones += fall > deepest / 8 ? 1 : 0;
    }
  }
  return 3 * deep_ones >= short_ones;
}

// `kind_of` is given a block, and the first block of the next stretch.
template <typename KindOf>
double share_by_content(const Cut& cut, std::size_t percent, KindOf kind_of) {
  struct Counts {
    std::size_t stretch = unlimited;  // the last that has one
    std::vector<std::size_t> counts;
  };
  std::unordered_map<std::uint64_t, Counts> by_kind;
  std::vector<std::size_t> lengths;
  for (std::size_t index = 2; index < cut.size(); ++index) {
    lengths.push_back(cut[index] - cut[index - 1]);
    std::uint64_t previous = 0;
    for (BlockId block = cut[index - 1]; block < cut[index]; ++block) {
      const std::uint64_t own = kind_of(block, cut[index]);
      Counts& kind = by_kind[own + std::rotl(std::exchange(previous, own), 32)];
      if (std::exchange(kind.stretch, index) != index) {
        kind.counts.push_back(0);
      }
      ++kind.counts.back();
    }
  }
  std::size_t core = 0;
  for (const auto& [key, kind] : by_kind) {
    core += core_of(kind.counts, lengths.size());
  }
  return share_of_core(core, lengths, percent);
}

struct Loops {
  std::vector<Cut> cuts;
  std::vector<std::size_t> lifetimes;  // by block
};

// Whether `block`, which comes before that pass, is like the one at its place before the next.
bool is_of_every_pass(const trace::Trace& trace, const Loops& loops, BlockId block,
                      const Cut& inner, std::size_t pass) {
  const auto sizes_from = [&](std::size_t first) { return trace.sizes.begin() + inner[first]; };
  const bool sizes_repeat = std::equal(sizes_from(pass), sizes_from(pass + 1), sizes_from(pass + 1),
                                       sizes_from(pass + 2));
  const auto kind = [&](BlockId one) {
    return std::pair(likeness(trace, one, sizes_repeat), std::min(loops.lifetimes[one], lasting));
  };
  return kind(block) == kind(block + (inner[pass + 1] - inner[pass]));
}

// Whether `first` blocks of `inner` come before the first of `outer`, and equally many between any
// two of them.
bool comes_between(const Cut& outer, const Cut& inner, std::size_t first) {
  const std::size_t times = inner.size() / outer.size();
  for (std::size_t index = 0; index < outer.size(); ++index) {
    const auto next = std::lower_bound(inner.begin(), inner.end(), outer[index]);
    if (std::cmp_not_equal(next - inner.begin(), first + index * times)) {
      return false;
    }
  }
  return true;
}

// A loop over layers comes a whole number of times in each step, after some work and before more,
// or all within one line. So do the steps of an epoch, but those are most of its work, and are
// many or long.
bool is_nested(const trace::Trace& trace, const Loops& loops, const Cut& inner, double share) {
  struct Around {
    bool before = false;
    bool after = false;
  };
  std::map<std::size_t, Around> by_count;
  const std::uint32_t stack = trace.origin_of(inner.front()).stack;
  for (const Cut& outer : loops.cuts) {
    const std::size_t times = inner.size() / outer.size();
    if (times < 2 || inner.size() % outer.size() != 0) {
      continue;
    }
    const bool before = comes_between(outer, inner, 0);
    bool in_one_line = before && stack != 0;
    for (BlockId block = outer.front(); in_one_line && block <= inner[times - 1]; ++block) {
      in_one_line = trace.origin_of(block).stack == stack;
    }
    Around& around = by_count[outer.size()];
    around.before =
        around.before || (before && !is_of_every_pass(trace, loops, outer[1], inner, times));
    around.after = around.after || comes_between(outer, inner, times);
    // Sizes that come round in a cycle are no further work.
    const bool adds_work =
        inner[2 * times] - inner[2 * times - 1] > inner[times + 1] - inner[times];
    const bool like_epochs = share > 0.7 && (outer.size() < std::min<std::size_t>(times, 8) ||
                                             inner[times + 1] - inner[times] > blocks_in_a_layer);
    if (adds_work && (in_one_line || (around.before && around.after && !like_epochs))) {
      return true;
    }
  }
  return false;
}

// The same loop can also be cut with a pass or two more or less, which is then no multiple.
bool is_nearly_nested(const trace::Trace& trace, const Loops& loops, const Cut& inner) {
  std::map<std::size_t, std::size_t> tries;  // by count
  return is_nested(trace, loops, inner, share_by_length(inner)) ||
         std::any_of(loops.cuts.begin(), loops.cuts.end(), [&](const Cut& other) {
           const std::size_t less = std::min(other.size(), inner.size());
           const std::size_t more = std::max(other.size(), inner.size());
           return less >= 4 * least_alike && more - less <= 2 &&
                  ++tries[other.size()] <= most_tries &&
                  is_nested(trace, loops, other, share_by_length(other));
         });
}

// The finest of `cuts` that is `alike`, whose core has `least_share` of the work, and that is no
// inner loop of one among `all`. With that share.
template <typename Alike>
std::pair<Cut, double> finest_of(const trace::Trace& trace, const Holders& holders,
                                 const Steps& positions, const std::vector<Cut>& cuts,
                                 const Loops& all, double least_share, Alike alike) {
  const bool stacks = holders.basis() == Holders::Basis::stacks;
  std::pair<Cut, double> best;
  std::map<std::size_t, std::size_t> tries;  // by count
  std::size_t comparisons = 0;
  BlockId reach = 0;  // a cut that ends before the even stretches of another is of a passing phase
  for (const Cut& cut : cuts) {
    // A few strays may pass among the steps, so one with a few less may be better still.
    if (comparisons == most_comparisons || cut.size() < least_alike ||
        5 * cut.size() < 4 * best.first.size()) {
      break;
    }
    const double share = share_by_length(cut);
    const bool clearly_better = share > best.second + 0.02 && cut.back() >= reach;
    if (share < least_share || !clearly_better || ++tries[cut.size()] > most_tries) {
      continue;
    }
    ++comparisons;
    if (is_nearly_nested(trace, all, cut) ||
        (stacks && is_inner_loop(trace, holders, cut.front(), cut.back()))) {
      tries[cut.size()] = most_tries;
    } else if (rises_and_falls(trace, positions, cut)) {
      const bool taken = alike(cut);
      best = taken ? std::pair(cut, share) : best;
      reach = taken || share >= 0.85 ? std::max(reach, cut.end()[-3]) : reach;
    }
  }
  return best;
}

}  // namespace

std::vector<BlockId> find_alike_steps(const trace::Trace& trace, const Holders& holders,
                                      const Steps& positions) {
  const Loops loops{cuts_of(trace, positions, least_outer, CutBy::anything), lifetimes_of(trace)};
  const std::vector<std::size_t>& lifetimes = loops.lifetimes;
  const auto by_stack = [&](BlockId block, BlockId) { return likeness(trace, block, false); };
  const auto by_size = [&](BlockId block, BlockId) { return likeness(trace, block, true); };
  const auto by_lifetime = [&](BlockId block, BlockId next) {
    return by_stack(block, next) + (lifetimes[block] < next - block ? lifetimes[block] + 1 : 0);
  };

  // The lines of a program tell its steps best. Without them, a cut must explain more of the work.
  Cut by_lines =
      finest_of(trace, holders, positions, cuts_of(trace, positions, least_alike, CutBy::visits),
                loops, 0.3, [&](const Cut& cut) { return share_by_content(cut, 85, by_stack) > 0; })
          .first;
  const auto [best, share] =
      finest_of(trace, holders, positions, loops.cuts, loops, 0.55, [&](const Cut& cut) {
        return share_by_content(cut, 70, by_lifetime) > 0 || share_by_content(cut, 90, by_size) > 0;
      });
  // Steps that lie all in one line, as under a library's trainer, make no visits of their own.
  const bool in_one_line = share >= 0.9 && best.size() >= 2 * by_lines.size() &&
                           best.back() - best.front() > blocks_in_a_layer * best.size();
  if (best.empty() || (!by_lines.empty() && !in_one_line)) {
    return by_lines;
  }
  // A recurrent network loops within one line, as often as its input is long.
  const std::uint32_t stack = trace.origin_of(best.front()).stack;
  const Cut visits = stack != 0 && share < 0.9 ? visits_to(trace, stack) : Cut{};
  return visits.size() >= least_alike && 4 * visits.size() <= best.size() ? visits : best;
}

}  // namespace tenure::verdict
