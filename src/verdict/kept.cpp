#include "verdict/kept.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <span>

namespace tenure::verdict {
namespace {

// One holder's bytes by step; what comes before the first bound counts as one.
struct Tally {
  std::vector<std::size_t> made;
  std::vector<std::size_t> kept;
  std::vector<std::size_t> kept_blocks;
};

using Tallies = std::map<std::uint32_t, Tally>;

// Of the work, before all may be freed.
std::size_t end_of_work(const trace::Trace& trace) {
  std::size_t end = trace.events.size();
  while (end != 0 && trace.events[end - 1].action != trace::Event::Action::allocate) {
    --end;
  }
  return end;
}

Tallies tally_steps(const trace::Trace& trace, const Holders& holders, const Steps& steps,
                    std::size_t end) {
  const std::vector<std::size_t> zeros(steps.size() + 1);
  const Tally blank{zeros, zeros, zeros};
  Tallies tallies;
  std::vector<std::size_t> step_of;  // by block
  for (std::size_t index = 0; index < end; ++index) {
    if (const trace::Event& event = trace.events[index];
        event.action == trace::Event::Action::allocate) {
      step_of.push_back(std::upper_bound(steps.begin(), steps.end(), index) - steps.begin());
      tallies.try_emplace(holders.id_of(event.block), blank).first->second.made[step_of.back()] +=
          trace.sizes[event.block];
    }
  }
  for (const trace::BlockId block : live_blocks(trace, end)) {
    Tally& tally = tallies.at(holders.id_of(block));
    tally.kept[step_of[block]] += trace.sizes[block];
    ++tally.kept_blocks[step_of[block]];
  }
  return tallies;
}

bool is_constant(std::span<const std::size_t> values) {
  return std::adjacent_find(values.begin(), values.end(), std::not_equal_to()) == values.end();
}

// Whether some line whose blocks do not last allocates in proportion to `kept`.
bool follows_the_batch(const Tallies& tallies, std::size_t first,
                       std::span<const std::size_t> kept) {
  return std::any_of(tallies.begin(), tallies.end(), [&](const auto& entry) {
    const Tally& other = entry.second;
    const auto share = [&](std::size_t step) {
      return static_cast<double>(other.made[first + step]) / static_cast<double>(kept[step]);
    };
    for (std::size_t step = 0; step < kept.size(); ++step) {
      const bool lasts = step + 1 < kept.size() && other.kept[first + step] != 0;
      if (lasts || std::abs(share(step) - share(0)) >= share(0) / 100) {
        return false;
      }
    }
    return true;
  });
}

}  // namespace

std::optional<Growth> kept_by_lines(const trace::Trace& trace, const Holders& holders,
                                    const Steps& steps, Rise rise, std::size_t noticeable) {
  // A loop that loads a few shards of a model also keeps a share of what each pass allocates.
  const bool training =
      !trace.steps.empty() || std::any_of(trace.frames.begin(), trace.frames.end(), trains);
  const std::size_t end = end_of_work(trace);
  const Tallies tallies = tally_steps(trace, holders, steps, end);
  Growth growth{.steps = steps.size()};
  for (Holding& holding : holders.at(end)) {
    const Tally& tally = tallies.at(holding.id);
    // The line may come after the bound of its step, or before it.
    for (const std::size_t first : {1U, 0U}) {
      const auto kept = std::span(tally.kept).subspan(first, steps.size());
      const auto blocks = std::span(tally.kept_blocks).subspan(first, steps.size());
      if (holding.stack == 0 || holding.holder.kind == Holder::Kind::mapped ||
          *std::min_element(kept.begin(), kept.end()) <= noticeable) {
        continue;
      }
      if (is_constant(kept) ? rise.in_bytes
                            : training && rise.in_blocks && is_constant(blocks) &&
                                  follows_the_batch(tallies, first, kept)) {
        holding.bytes = std::accumulate(kept.begin(), kept.end(), std::size_t{0});
        holding.blocks = std::accumulate(blocks.begin(), blocks.end(), std::size_t{0});
        growth.bytes += holding.bytes;
        growth.holdings.push_back(holding);
        break;
      }
    }
  }
  return growth.bytes != 0 ? std::optional(growth) : std::nullopt;
}

}  // namespace tenure::verdict
