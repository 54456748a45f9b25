#include "verdict/floors.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"

namespace tenure::verdict {
namespace {

constexpr std::size_t least_rises = 3;
constexpr std::size_t groups = least_rises + 1;

constexpr auto lower_floor = [](const Floor& a, const Floor& b) { return a.bytes < b.bytes; };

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

std::size_t deepest_fall(std::span<const Floor> floors) {
  std::size_t fall = 0;
  for (std::size_t step = 1; step < floors.size(); ++step) {
    fall = std::max(fall, saturating_subtract(floors[step - 1].bytes, floors[step].bytes));
  }
  return fall;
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
  return rises_steadily(lowest) && lowest.back().bytes > highest->bytes &&
         (deepest_fall(floors) != 0 || !has_stalled(floors));
}

// Over the last steps, so many. The rise is of the batches if the brief blocks grow as much, or if
// every block has grown, so that nothing is left from which a piece could have been added.
bool follows_batches(std::span<const Life> lives, std::size_t end, const Growth& growth) {
  const std::size_t third = std::max<std::size_t>((growth.steps + 1) / 3, 1);
  const std::size_t begin = end - growth.steps - 1;
  std::vector<std::size_t> early(third);
  std::vector<std::size_t> late(third);
  std::size_t largest_early = 0;
  bool has_piece = false;
  for (const Life& life : lives) {
    if (life.born >= begin && life.born < begin + third) {
      early[life.born - begin] += life.brief ? life.size : 0;
      largest_early = std::max(largest_early, life.size);
    } else if (life.born >= end - third) {
      late[end - 1 - life.born] += life.brief ? life.size : 0;
      has_piece =
          has_piece || (life.size <= largest_early && life.size >= growth.bytes_per_step() / 4);
    }
  }
  std::sort(early.begin(), early.end());
  std::sort(late.begin(), late.end());
  const std::size_t usual = early[third / 2];
  return !has_piece || (late[third / 8] > usual && late[third / 2] - usual >= growth.bytes / 3);
}

std::optional<Growth> rise_of_last(const Holders& holders, std::span<const Floor> floors,
                                   std::size_t count, std::span<const Life> lives) {
  const std::size_t end = floors.size();
  floors = floors.last(count);
  const bool steady = rises_steadily(floors);
  if (!steady && !rises_in_groups(floors)) {
    return std::nullopt;
  }
  if (steady && floors[1].bytes > floors[0].bytes + 2 * (floors.back().bytes - floors[1].bytes) /
                                                        (floors.size() - 2)) {
    floors = floors.subspan(1);  // the end of the warm-up
  }
  Growth growth{floors.size() - 1, saturating_subtract(floors.back().bytes, floors.front().bytes),
                saturating_subtract(floors.back().blocks, floors.front().blocks)};
  // What is left of batches of random size can rise for a while, but it also falls.
  const bool no_chance =
      growth.blocks >= std::min(growth.steps, least_rises) ||
      (growth.steps >= 2 * groups && (steady || growth.bytes / 3 > deepest_fall(floors)));
  // A list that has been emptied before is only filling again.
  const bool refills = growth.blocks != 0 && std::any_of(lives.begin(), lives.end(), [&](auto& l) {
                         return l.born != 0 && !l.survives() &&
                                l.size >= growth.bytes_per_step() / 4 &&
                                2 * (l.died - l.born) > std::max(growth.steps, groups);
                       });
  if (!no_chance || refills || follows_batches(lives, end, growth)) {
    return std::nullopt;
  }
  growth.holdings = gains(holders, floors.front().position, floors.back().position, growth.bytes);
  return growth;
}

// The first quarter may be warm-up. A leak may also begin late, but must then go on for longer.
std::optional<Growth> rise_of(const Holders& holders, std::span<const Floor> floors,
                              std::span<const Life> lives) {
  const std::size_t most = std::max(floors.size() - floors.size() / 4, groups);
  const std::optional<Growth> growth = rise_of_last(holders, floors, most, lives);
  return !growth && floors.size() / 3 >= 2 * groups
             ? rise_of_last(holders, floors, floors.size() / 3, lives)
             : growth;
}

}  // namespace

std::vector<Floor> floors_of(const trace::Trace& trace, const Holders& holders, const Steps& steps,
                             std::optional<std::uint32_t> holder) {
  std::vector<Floor> floors;
  Floor now{.bytes = 0};
  for (std::size_t step = 0; step < steps.size(); ++step) {
    Floor floor = now;
    for (; now.position < steps[step]; ++now.position) {
      floor = std::min(floor, now, lower_floor);
      const trace::Event& event = trace.events[now.position];
      if (event.action != trace::Event::Action::use &&
          !trace.is_mapped(trace.origin_of(event.block)) &&
          (!holder || holders.id_of(event.block) == holder)) {
        now.bytes = live_after(trace, event, now.bytes);
        now.blocks = event.action == trace::Event::Action::free ? now.blocks - 1 : now.blocks + 1;
      }
    }
    if (step != 0) {
      floors.push_back(floor);
    }
  }
  return floors;
}

std::optional<Growth> floors_rise(const trace::Trace& trace, const Holders& holders,
                                  const Steps& steps, std::span<const Life> lives,
                                  std::size_t noticeable) {
  const auto notable = [&](const std::optional<Growth>& growth) {
    return growth && growth->bytes_per_step() > noticeable;
  };
  // One line's rise can be lost in what batches of varying size leave behind.
  constexpr std::size_t most_suspects = 4;
  std::vector<Holding> suspects;
  if (holders.basis() != Holders::Basis::sizes) {
    suspects = gains(holders, steps[steps.size() / 4], steps.back(), 0);
    suspects.resize(std::min(suspects.size(), most_suspects));
  }
  const std::optional<Growth> of_all = rise_of(holders, floors_of(trace, holders, steps), lives);
  std::optional<Growth> of_lines;
  for (Holding& suspect : suspects) {
    const std::optional<Growth> growth =
        rise_of(holders, floors_of(trace, holders, steps, suspect.id), lives);
    if (notable(growth)) {
      of_lines = of_lines.value_or(Growth{.steps = growth->steps});
      suspect.bytes = growth->bytes_per_step() * of_lines->steps;
      suspect.blocks = growth->blocks;
      of_lines->bytes += suspect.bytes;
      of_lines->holdings.push_back(suspect);
    }
  }
  const bool more_lines =
      suspects.size() == most_suspects && of_lines && of_lines->holdings.size() == most_suspects;
  return notable(of_all) && (!of_lines || more_lines) ? of_all : of_lines;
}

}  // namespace tenure::verdict
