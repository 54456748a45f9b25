#include "verdict/growth.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <utility>

#include "base/arithmetic.hpp"
#include "verdict/floors.hpp"
#include "verdict/kept.hpp"
#include "verdict/steps.hpp"
#include "verdict/survivors.hpp"

namespace tenure::verdict {
namespace {

constexpr std::size_t few_steps = 3;
constexpr std::size_t enough_steps = 5;  // the last of which need only begin

// Less would need ten thousand steps to double the peak, as a list of losses does.
std::size_t noticeable_bytes(const trace::Trace& trace) {
  return std::min(trace.peak_live_bytes / 10'000, MiB);
}

// Whether most blocks from before the loop come in equal shares for its passes, as weights do.
bool has_weights_for_each(const trace::Trace& trace, const Steps& steps) {
  const std::vector<trace::BlockId> earlier = live_blocks(trace, steps.front());
  std::map<std::size_t, std::size_t> by_size;
  for (const trace::BlockId block : earlier) {
    ++by_size[trace.sizes[block]];
  }
  std::size_t shared_out = 0;
  for (const auto& [size, count] : by_size) {
    shared_out += count % steps.size() == 0 ? count : 0;
  }
  return 2 * shared_out > earlier.size();
}

// Each layer of a forward pass keeps several blocks for the backward pass, and frees little.
bool looks_like_layers(const trace::Trace& trace, const Steps& steps, std::span<const Life> lives,
                       const Growth& growth, bool blind) {
  constexpr std::size_t blocks_of_a_layer = 6;
  constexpr std::size_t blocks_of_a_model = 32;
  std::size_t allocated = 0;
  for (const Life& life : lives) {
    allocated = saturating_add(allocated, life.size);
  }
  const std::size_t blocks = growth.blocks / growth.steps;
  if (growth.bytes_per_step() < allocated / (steps.size() - 1) / 4 || blocks < 2) {
    return false;
  }
  // A recording's one line for each block does not show the calls that it lies within.
  const bool has_calls = trace.format != trace::text_format && !blind;
  return (blind && blocks >= blocks_of_a_layer) ||
         (!has_calls && blocks < blocks_of_a_model && has_weights_for_each(trace, steps));
}

// `blind` says that nothing but their sizes tells steps from layers.
std::optional<Growth> growth_over(const trace::Trace& trace, const Holders& holders,
                                  const Steps& steps, bool blind) {
  const std::size_t noticeable = noticeable_bytes(trace);
  if (steps.size() < enough_steps) {
    const std::vector<Floor> floors = floors_of(trace, holders, steps);
    const Rise rise{floors.back().bytes > floors.front().bytes,
                    floors.back().blocks > floors.front().blocks};
    return kept_by_lines(trace, holders, steps, rise, noticeable);
  }
  const std::vector<Life> lives = lives_of(trace, steps);
  std::optional<Growth> growth = piled_up(holders, steps, lives, noticeable);
  // A small pile must not hide a large block that grows.
  std::optional<Growth> rise = floors_rise(trace, holders, steps, lives, noticeable);
  if (rise && (!growth || rise->bytes_per_step() / 2 > growth->bytes_per_step())) {
    growth = std::move(rise);
  }
  if (growth) {
    growth->may_be_layers = looks_like_layers(trace, steps, lives, *growth, blind);
  }
  return growth;
}

}  // namespace

void keep_notable(std::vector<Holding>& holdings, std::size_t total) {
  std::erase_if(holdings, [&](const Holding& holding) { return holding.bytes <= total / 10; });
  std::stable_sort(holdings.begin(), holdings.end(),
                   [](const Holding& a, const Holding& b) { return a.bytes > b.bytes; });
}

std::vector<Holding> gains(const Holders& holders, std::size_t from, std::size_t to,
                           std::size_t total) {
  std::map<std::uint32_t, Holding> before;
  for (Holding& holding : holders.at(from)) {
    before[holding.id] = std::move(holding);
  }
  std::vector<Holding> holdings = holders.at(to);
  std::erase_if(holdings, [](const Holding& h) { return h.holder.kind == Holder::Kind::mapped; });
  for (Holding& holding : holdings) {
    holding.bytes = saturating_subtract(holding.bytes, before[holding.id].bytes);
    holding.blocks = saturating_subtract(holding.blocks, before[holding.id].blocks);
  }
  keep_notable(holdings, total);
  return holdings;
}

std::optional<Growth> find_growth(const trace::Trace& trace, const Holders& holders) {
  if (trace.steps.size() >= few_steps) {
    return growth_over(trace, holders, trace.steps, false);
  }
  const bool blind = holders.basis() != Holders::Basis::stacks && trace.steps.size() < 2;
  for (const Steps& steps : guess_steps(trace, holders, few_steps)) {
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
