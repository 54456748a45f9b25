#include "verdict/survivors.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "base/arithmetic.hpp"

namespace tenure::verdict {
namespace {

constexpr std::size_t least_deposits = 3;
constexpr std::size_t warm_up_steps = 2;
constexpr std::size_t many_deposits = 8;  // enough for chance to even out

// What is left of one step's blocks.
struct Deposit {
  std::size_t step = 0;
  std::size_t bytes = 0;
  std::size_t blocks = 0;
};

// Of one line, or of all blocks where the trace has no lines.
struct Pile {
  std::vector<Deposit> deposits;
  std::size_t longest_life = 0;  // in steps, among the blocks that it has freed
};

struct Rate {
  double bytes = 0;  // for each step
  double blocks = 0;
  std::size_t steps = 0;
};

// Leaves out crumbs, and one or two that dwarf the others, as the optimiser's state does.
void drop_strays(std::vector<Deposit>& deposits, std::size_t crumb) {
  std::erase_if(deposits, [&](const Deposit& deposit) { return deposit.bytes <= crumb; });
  if (deposits.size() < least_deposits) {
    return;
  }
  std::vector<std::size_t> sizes(deposits.size());
  std::transform(deposits.begin(), deposits.end(), sizes.begin(), std::mem_fn(&Deposit::bytes));
  std::partial_sort(sizes.begin(), sizes.begin() + least_deposits, sizes.end(), std::greater());
  std::erase_if(deposits, [&](const Deposit& one) { return one.bytes / 16 > sizes[2]; });
}

// `end` is the first step whose blocks are too young to tell.
bool goes_on(std::span<const Deposit> deposits, std::size_t end) {
  std::size_t shortest = unlimited;
  std::size_t longest = 0;
  bool shrinks = true;
  for (std::size_t index = 1; index < deposits.size(); ++index) {
    const std::size_t gap = deposits[index].step - deposits[index - 1].step;
    shortest = std::min(shortest, gap);
    longest = std::max(longest, gap);
    shrinks = shrinks && deposits[index].bytes / 2 <= deposits[index - 1].bytes / 3;
  }
  const std::size_t length = end - deposits.front().step;
  const bool regular = longest <= 2 * shortest;
  if (shrinks || 4 * length < end || end - deposits.back().step > longest + (longest - shortest)) {
    return false;
  }
  if (deposits.size() < many_deposits && regular) {
    return true;
  }
  std::size_t early = 0;
  std::size_t late = 0;
  std::size_t late_deposits = 0;
  for (const Deposit& deposit : deposits.subspan(1)) {
    const bool is_late = 2 * (end - deposit.step) <= length;
    (is_late ? late : early) += deposit.bytes;
    late_deposits += is_late ? 1 : 0;
  }
  return deposits.size() > least_deposits + 1 && late_deposits > 1 && late >= early / 4;
}

// The mean deposit over the mean gap, which does not depend on where in a period the trace ends.
std::optional<Rate> rate_of(Pile pile, std::size_t steps, std::size_t crumb) {
  const std::size_t end = saturating_subtract(steps, pile.longest_life);
  std::erase_if(pile.deposits, [&](const Deposit& deposit) { return deposit.step >= end; });
  drop_strays(pile.deposits, crumb);
  std::span<const Deposit> deposits = pile.deposits;
  while (deposits.size() > least_deposits && deposits.front().step < warm_up_steps) {
    deposits = deposits.subspan(1);
  }
  if (deposits.size() < least_deposits || !goes_on(deposits, end)) {
    return std::nullopt;
  }
  const std::size_t span = deposits.back().step - deposits.front().step;
  const std::size_t gaps = deposits.size() - 1;
  deposits = deposits.subspan(deposits.front().step == 0 ? 1 : 0);
  Rate rate{.steps = span};
  for (const Deposit& deposit : deposits) {
    rate.bytes += static_cast<double>(deposit.bytes);
    rate.blocks += static_cast<double>(deposit.blocks);
  }
  const double periods = static_cast<double>(deposits.size() * span) / static_cast<double>(gaps);
  return Rate{rate.bytes / periods, rate.blocks / periods, span};
}

}  // namespace

std::optional<Growth> piled_up(const Holders& holders, const Steps& steps,
                               std::span<const Life> lives, std::size_t noticeable) {
  const bool by_holder = holders.basis() != Holders::Basis::sizes;
  std::map<std::uint32_t, Pile> piles;
  for (const Life& life : lives) {
    Pile& pile = piles[by_holder ? holders.id_of(life.block) : 0];
    if (life.survives()) {
      if (pile.deposits.empty() || pile.deposits.back().step != life.born) {
        pile.deposits.push_back({life.born});
      }
      pile.deposits.back().bytes += life.size;
      ++pile.deposits.back().blocks;
    } else if (life.born != 0 && life.size > noticeable / 16) {
      pile.longest_life = std::max(pile.longest_life, life.died - life.born);
    }
  }
  std::map<std::uint32_t, Rate> rates;
  Rate total;
  for (auto& [id, pile] : piles) {
    if (const auto rate = rate_of(std::move(pile), steps.size() - 1, noticeable / 16)) {
      rates[id] = *rate;
      total = {total.bytes + rate->bytes, total.blocks + rate->blocks,
               std::max(total.steps, rate->steps)};
    }
  }
  if (total.bytes <= static_cast<double>(noticeable)) {
    return std::nullopt;
  }
  const auto in_all = [&](double each) {
    return static_cast<std::size_t>(each * static_cast<double>(total.steps));
  };
  Growth growth{total.steps, in_all(total.bytes), in_all(total.blocks)};
  if (!by_holder) {
    const std::size_t last = steps.size() - 1;
    growth.holdings = gains(holders, steps[last - total.steps], steps[last], growth.bytes);
    return growth;
  }
  for (Holding& holding : holders.at(steps.back())) {
    if (const auto rate = rates.find(holding.id); rate != rates.end()) {
      holding.bytes = in_all(rate->second.bytes);
      holding.blocks = in_all(rate->second.blocks);
      growth.holdings.push_back(std::move(holding));
    }
  }
  keep_notable(growth.holdings, growth.bytes);
  return growth;
}

}  // namespace tenure::verdict
