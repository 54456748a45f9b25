#include "verdict/growth.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <utility>

#include "base/arithmetic.hpp"
#include "verdict/kept.hpp"
#include "verdict/steps.hpp"

namespace tenure::verdict {
namespace {

constexpr std::size_t least_rises = 3;
constexpr std::size_t least_steps = least_rises + 2;  // the last of which need only begin
constexpr std::size_t blocks_of_a_layer = 6;  // that it keeps for the backward pass, at least
constexpr std::size_t groups = least_rises + 1;

// The least that is live within a step.
struct Floor {
  std::size_t bytes = unlimited;
  std::size_t position = 0;
};

constexpr auto lower_floor = [](const Floor& a, const Floor& b) { return a.bytes < b.bytes; };

std::vector<Floor> floors_of(const trace::Trace& trace, const Steps& steps) {
  std::vector<Floor> floors;
  std::size_t live = 0;
  std::size_t position = 0;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    Floor floor{live, position};
    for (; position < steps[step]; ++position) {
      floor = std::min(floor, {live, position}, lower_floor);
      live = live_after(trace, trace.events[position], live);
    }
    if (step != 0) {
      floors.push_back(floor);
    }
  }
  return floors;
}

// Whether it ends with more steps without a rise than it ever had before.
bool has_stalled(std::span<const Floor> floors) {
  std::size_t longest = 1;
  std::size_t current = 0;
  for (std::size_t step = 1; step < floors.size(); ++step) {
    if (floors[step].bytes > floors[step - 1].bytes) {
      longest = std::max(longest, std::exchange(current, 0));
    } else {
      ++current;
    }
  }
  return current > longest;
}

// Three quarters of the steps rise, and the last ones about as fast as is usual.
bool rises_steadily(std::span<const Floor> floors) {
  std::vector<double> rises;
  for (std::size_t step = 1; step < floors.size(); ++step) {
    rises.push_back(static_cast<double>(floors[step].bytes) -
                    static_cast<double>(floors[step - 1].bytes));
  }
  const std::size_t count = rises.size();
  const std::size_t recent = std::max<std::size_t>(count / 3, 1);
  const double lately =
      static_cast<double>(floors[count].bytes) - static_cast<double>(floors[count - recent].bytes);
  std::sort(rises.begin(), rises.end());
  const double usual = rises[count / 2];
  return !has_stalled(floors) && rises[count / 4] > usual / 3 && usual > 0 &&
         lately >= 0.7 * usual * static_cast<double>(recent) &&
         floors.back().bytes > floors.front().bytes;
}

// For floors that jump about, or rise only every few steps: the lowest of each of a few groups of
// steps rise steadily, and clear all of the first group.
bool rises_in_groups(std::span<const Floor> floors) {
  const std::size_t length = floors.size() / groups;
  if (length < 2) {
    return false;
  }
  floors = floors.last(groups * length);
  std::vector<Floor> lowest;
  for (std::size_t group = 0; group < groups; ++group) {
    const std::span<const Floor> part = floors.subspan(group * length, length);
    lowest.push_back(*std::min_element(part.begin(), part.end(), lower_floor));
  }
  const auto highest = std::max_element(floors.begin(), floors.begin() + length, lower_floor);
  return rises_steadily(lowest) && lowest.back().bytes > highest->bytes && !has_stalled(floors);
}

std::vector<Holding> gains(const Holders& holders, const Floor& from, const Floor& to) {
  std::map<std::uint32_t, Holding> before;
  for (Holding& holding : holders.at(from.position)) {
    before[holding.id] = std::move(holding);
  }
  std::vector<Holding> holdings = holders.at(to.position);
  for (Holding& holding : holdings) {
    holding.bytes = saturating_subtract(holding.bytes, before[holding.id].bytes);
    holding.blocks = saturating_subtract(holding.blocks, before[holding.id].blocks);
  }
  std::erase_if(holdings,
                [&](const Holding& h) { return h.bytes <= (to.bytes - from.bytes) / 10; });
  std::sort(holdings.begin(), holdings.end(),
            [](const Holding& a, const Holding& b) { return a.bytes > b.bytes; });
  return holdings;
}

// Less would need ten thousand steps to double the peak, as a list of losses does.
std::size_t noticeable_bytes(const trace::Trace& trace) {
  return std::min(trace.peak_live_bytes / 10'000, MiB);
}

std::size_t blocks_gained(const trace::Trace& trace, std::span<const Floor> floors) {
  return saturating_subtract(live_blocks(trace, floors.back().position).size(),
                             live_blocks(trace, floors.front().position).size());
}

// `blind` says that nothing but their sizes tells steps from layers.
std::optional<Growth> growth_of(const trace::Trace& trace, const Holders& holders,
                                std::span<const Floor> floors, bool blind) {
  const bool steady = rises_steadily(floors);
  if (!steady && !rises_in_groups(floors)) {
    return std::nullopt;
  }
  if (steady && floors[1].bytes > floors[0].bytes + 2 * (floors.back().bytes - floors[1].bytes) /
                                                        (floors.size() - 2)) {
    floors = floors.subspan(1);  // the end of the warm-up
  }
  const std::size_t steps = floors.size() - 1;
  const std::size_t bytes = saturating_subtract(floors.back().bytes, floors.front().bytes);
  const std::size_t blocks = blocks_gained(trace, floors);
  // What is left of batches of random size can rise for a while, but it gets no more blocks.
  const bool no_chance = blocks >= std::min(steps, least_rises) || (steady && steps >= 2 * groups);
  if (!no_chance || bytes / steps <= noticeable_bytes(trace)) {
    return std::nullopt;
  }
  return Growth{steps, bytes, blind && blocks >= blocks_of_a_layer * steps,
                gains(holders, floors.front(), floors.back())};
}

std::optional<Growth> growth_over(const trace::Trace& trace, const Holders& holders,
                                  const Steps& steps, bool blind) {
  const std::vector<Floor> floors = floors_of(trace, steps);
  if (steps.size() < least_steps) {
    const Rise rise{floors.back().bytes > floors.front().bytes, blocks_gained(trace, floors) != 0};
    return kept_by_lines(trace, holders, steps, rise, noticeable_bytes(trace));
  }
  // The first quarter may be warm-up. A leak may also begin late, but must then go on for longer.
  const std::size_t most = std::max(floors.size() - floors.size() / 4, groups);
  std::optional<Growth> growth = growth_of(trace, holders, std::span(floors).last(most), blind);
  if (!growth && floors.size() / 3 >= 2 * groups) {
    return growth_of(trace, holders, std::span(floors).last(floors.size() / 3), blind);
  }
  return growth;
}

}  // namespace

std::optional<Growth> find_growth(const trace::Trace& trace, const Holders& holders) {
  if (trace.steps.size() >= least_rises) {
    return growth_over(trace, holders, trace.steps, false);
  }
  const bool blind = holders.basis() != Holders::Basis::stacks && trace.steps.size() < 2;
  for (const Steps& steps : guess_steps(trace, holders, least_rises)) {
    const bool within_marked_ones =
        trace.steps.size() >= 2 && steps.size() > trace.steps.size() + 1;
    if (!within_marked_ones) {
      if (std::optional<Growth> growth = growth_over(trace, holders, steps, blind)) {
        return growth;
      }
    }
  }
  return std::nullopt;
}

}  // namespace tenure::verdict
