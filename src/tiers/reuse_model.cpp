#include "tiers/reuse_model.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tenure {
namespace {

constexpr std::uint64_t epochs_per_plan = 4;
constexpr double fade = 1 - 1.0 / 1024;

// How many reuses it takes to move an estimate half way from its guess. Blocks come back by the
// dozen, so a count says less than its size suggests.
constexpr double factor_doubt = 20;
constexpr double cell_doubt = 500;
constexpr double pace_doubt = 1000;

// The share of hits by which a plan must promise to beat LRU.
constexpr double least_gain = 0.005;

// The youngest bins are filled by prefixes that every request shares, and say little of the rest.
constexpr std::size_t first_telling_bin = 4;

// Until then it foresees too little to tell a change of pace.
constexpr std::uint64_t first_paced_epoch = 20;

constexpr std::size_t bin_of(std::uint64_t age) noexcept {
  const std::size_t shift = std::bit_width(age >> 3);
  return 4 * shift + (age >> shift);
}

constexpr std::uint64_t first_age_of(std::size_t bin) noexcept {
  return bin < 8 ? bin : (4 + bin % 4) << (bin / 4 - 1);
}

double chance_of(double reused, double waited, double guess, double doubt) noexcept {
  return std::clamp((reused + doubt) / (waited + doubt / guess), 1e-12, 0.999);
}

}  // namespace

void ReuseModel::withdraw(std::size_t kind, std::uint64_t since) noexcept {
  Counts& counts = counts_[kind];
  if (epoch_ - since < horizon && counts.by_epoch[since % horizon] > 0) {
    --counts.by_epoch[since % horizon];
    --counts.waiting[bin_of(epoch_ - since)];
  }
}

void ReuseModel::reuse(std::size_t kind, std::uint64_t since) noexcept {
  if (const std::uint64_t age = epoch_ - since; age < horizon) {
    withdraw(kind, since);
    const std::size_t bin = bin_of(age);
    ++counts_[kind].waited[bin];
    ++counts_[kind].reused[bin];
    if (bin >= first_telling_bin) {
      ++reuses_seen_;
      reuses_foreseen_ += counts_[kind].chance[bin];
    }
  }
}

void ReuseModel::count_epoch() noexcept {
  ++epoch_;
  epochs_counted_ = (epochs_counted_ + 1) * fade;
  for (Counts& counts : counts_) {
    if (counts.waited[0] == 0 && counts.waiting[0] == 0) {
      continue;  // no such block was ever seen
    }
    std::uint32_t arriving = 0;
    for (std::size_t bin = 0; bin < bins; ++bin) {
      reuses_foreseen_ += bin >= first_telling_bin ? counts.waiting[bin] * counts.chance[bin] : 0;
      // What never falls to 0 would end among the denormal numbers, which are slow.
      counts.waited[bin] = (counts.waited[bin] + counts.waiting[bin]) * fade + 1e-30;
      counts.reused[bin] = counts.reused[bin] * fade + 1e-30;
      const std::uint32_t leaving = counts.by_epoch[(epoch_ - first_age_of(bin + 1)) % horizon];
      counts.waiting[bin] += arriving - leaving;
      arriving = leaving;
    }
    counts.by_epoch[epoch_ % horizon] = 0;
  }
}

// Brings the past to today's pace of reuse. Great ages are seen only late, so without this a
// workload that speeds up would seem to favour old blocks.
void ReuseModel::follow_pace() noexcept {
  const double slowing = (reuses_foreseen_ + pace_doubt) / (reuses_seen_ + pace_doubt);
  reuses_foreseen_ = reuses_seen_ = 0;
  for (Counts& counts : counts_) {
    for (std::size_t bin = first_telling_bin; bin < bins && epoch_ >= first_paced_epoch; ++bin) {
      counts.waited[bin] *= slowing;
    }
  }
}

// An age that few blocks have reached is guessed to be a little worse than the one before.
ReuseModel::ByBin ReuseModel::fit_ages(const ByKind<double>& by_kind) const noexcept {
  ByBin by_age{};
  for (std::size_t bin = 0; bin < bins; ++bin) {
    double reused = 0;
    double waited = 0;
    for (std::size_t kind = 0; kind < kinds; ++kind) {
      reused += counts_[kind].reused[bin];
      waited += counts_[kind].waited[bin] * by_kind[kind];
    }
    by_age[bin] = chance_of(reused, waited, bin == 0 ? 1 : by_age[bin - 1] * 0.75, factor_doubt);
  }
  return by_age;
}

// Each value of each feature has a factor, so that rare kinds learn from common ones.
ReuseModel::ByKind<double> ReuseModel::fit_kinds(const ByBin& by_age) const noexcept {
  ByKind<double> reused{};
  ByKind<double> expected{};
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    for (std::size_t bin = first_telling_bin; bin < bins; ++bin) {
      reused[kind] += counts_[kind].reused[bin];
      expected[kind] += counts_[kind].waited[bin] * by_age[bin];
    }
  }
  ByKind<double> by_kind{};
  by_kind.fill(1);
  std::size_t stride = 1;
  for (const std::size_t values : feature_values) {
    ByKind<double> above{};
    ByKind<double> below{};
    for (std::size_t kind = 0; kind < kinds; ++kind) {
      above[kind / stride % values] += reused[kind];
      below[kind / stride % values] += expected[kind] * by_kind[kind];
    }
    for (std::size_t kind = 0; kind < kinds; ++kind) {
      const std::size_t value = kind / stride % values;
      by_kind[kind] *= (above[value] + factor_doubt) / (below[value] + factor_doubt);
    }
    stride *= values;
  }
  return by_kind;
}

// The chance that a waiting block is used in one epoch is a factor for its kind times one for its
// age, and bends from that only to strong evidence.
void ReuseModel::estimate_yields() noexcept {
  ByKind<double> by_kind{};
  by_kind.fill(1);
  ByBin by_age{};
  for (int round = 0; round < 3; ++round) {
    by_age = fit_ages(by_kind);
    by_kind = fit_kinds(by_age);
  }
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    Counts& counts = counts_[kind];
    double left = counts.waited[0] / epochs_counted_;
    for (std::size_t bin = 0; bin < bins && counts.waited[0] != 0; ++bin) {
      const double chance =
          chance_of(counts.reused[bin], counts.waited[bin], by_kind[kind] * by_age[bin],
                    bin < first_telling_bin ? 1 : cell_doubt);
      counts.chance[bin] = chance;
      const auto epochs = static_cast<double>(first_age_of(bin + 1) - first_age_of(bin));
      const double hits = -left * std::expm1(epochs * std::log1p(-chance));
      const Yield before = yields_[kind][bin];
      yields_[kind][bin + 1] = {before.hits + hits, before.room + hits / chance - hits};
      left -= hits;
    }
  }
}

// The best for each kind, if room costs that many hits. Every block is kept for an epoch.
ReuseModel::Plan ReuseModel::plan_at(double price) const noexcept {
  Plan plan;
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    const auto& row = yields_[kind];
    const auto gain = [&](std::size_t kept) { return row[kept].hits - price * row[kept].room; };
    std::size_t best = 1;
    for (std::size_t kept = 2; kept <= bins && row[1].room != 0; ++kept) {
      best = gain(kept) > gain(best) ? kept : best;
    }
    plan.lifetimes[kind] = static_cast<double>(first_age_of(best));
    plan.total = {plan.total.hits + row[best].hits, plan.total.room + row[best].room};
  }
  return plan;
}

// Finds the price at which the plans go from too little room to too much, and blends the two.
ReuseModel::Plan ReuseModel::plan_for(double room) const noexcept {
  double cheap = 1e-8;
  double dear = 1;
  for (int step = 0; step < 12; ++step) {
    const double price = std::sqrt(cheap * dear);
    (plan_at(price).total.room > room ? cheap : dear) = price;
  }
  Plan plan = plan_at(dear);
  const Plan more = plan_at(cheap);
  if (plan.total.room < room && room < more.total.room) {
    const double share = (room - plan.total.room) / (more.total.room - plan.total.room);
    plan.total = {std::lerp(plan.total.hits, more.total.hits, share), room};
    for (std::size_t kind = 0; kind < kinds; ++kind) {
      plan.lifetimes[kind] = std::lerp(plan.lifetimes[kind], more.lifetimes[kind], share);
    }
  }
  return plan;
}

double ReuseModel::hits_under_lru(double room) const noexcept {
  Yield before;
  for (std::size_t kept = 1; kept <= bins; ++kept) {
    Yield total;
    for (const auto& row : yields_) {
      total = {total.hits + row[kept].hits, total.room + row[kept].room};
    }
    if (total.room > room) {
      return std::lerp(before.hits, total.hits, (room - before.room) / (total.room - before.room));
    }
    before = total;
  }
  return before.hits;
}

bool ReuseModel::advance(double capacity) noexcept {
  count_epoch();
  if (epoch_ % epochs_per_plan != 0) {
    return false;
  }
  follow_pace();
  estimate_yields();
  const Plan plan = plan_for(capacity);
  const bool pays = plan.total.hits > hits_under_lru(capacity) * (1 + least_gain);
  const auto earlier = lifetimes_;
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    lifetimes_[kind] = pays ? static_cast<std::uint16_t>(std::lround(plan.lifetimes[kind])) : 0;
  }
  return lifetimes_ != earlier;
}

}  // namespace tenure
