#include "tiers/reuse_model.hpp"

#include <algorithm>
#include <cmath>

#ifndef P
#define P(name, value) value
#endif

namespace tenure {

void ReuseModel::withdraw(std::size_t kind, std::uint64_t since) noexcept {
  std::uint32_t& count = waiting_[kind][since % ages];
  if (epoch_ - since < ages && count > 0) {
    --count;
  }
}

void ReuseModel::reuse(std::size_t kind, std::uint64_t since) noexcept {
  if (const std::uint64_t age = epoch_ - since; age < ages) {
    withdraw(kind, since);
    ++waited_[kind][age];
    ++reused_[kind][age];
  }
}

void ReuseModel::count_epoch() noexcept {
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    for (std::size_t age = 0; age < ages; ++age) {
      waited_[kind][age] += static_cast<float>(waiting_[kind][(epoch_ - age) % ages]);
    }
    waiting_[kind][(epoch_ + 1) % ages] = 0;
  }
  ++epochs_counted_;
  ++epoch_;
}

void ReuseModel::estimate() noexcept {
  const float fade = 1 - 1.F / P(FADE, 128);
  std::array<float, ages> all_waited{};
  std::array<float, ages> all_reused{};
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    for (std::size_t age = 0; age < ages; ++age) {
      all_waited[age] += waited_[kind][age];
      all_reused[age] += reused_[kind][age];
    }
  }
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    float left = waited_[kind][0] / epochs_counted_;
    Yield sum;
    for (std::size_t age = 0; age < ages; ++age) {
      yields_[kind][age] = sum;
      const float prior = P(PRIOR, 100);
      const float chance = (reused_[kind][age] + prior * all_reused[age] / (all_waited[age] + 1)) / (waited_[kind][age] + prior);
      sum.hits += left * chance;
      sum.room += left * (1 - chance) ;
      left *= 1 - chance;
      waited_[kind][age] *= fade;
      reused_[kind][age] *= fade;
    }
  }
  epochs_counted_ *= fade;
}

ReuseModel::Yield ReuseModel::total(const Lifetimes& lifetimes) const noexcept {
  Yield sum;
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    sum.hits += yields_[kind][lifetimes[kind]].hits;
    sum.room += yields_[kind][lifetimes[kind]].room;
  }
  return sum;
}

ReuseModel::Lifetimes ReuseModel::best_at(float price) const noexcept {
  Lifetimes best{};
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    const auto& row = yields_[kind];
    const auto* most = std::max_element(row.begin() + 1, row.end(), [&](Yield a, Yield b) {
      return a.hits - price * a.room < b.hits - price * b.room;
    });
    best[kind] = static_cast<std::uint16_t>(most - row.begin());
  }
  return best;
}

ReuseModel::Lifetimes ReuseModel::choose(double capacity) const noexcept {
  float low = 1e-7F;
  float high = 1;
  for (int step = 0; step < 12; ++step) {
    const float price = std::sqrt(low * high);
    (total(best_at(price)).room > capacity ? low : high) = price;
  }
  const Lifetimes best = best_at(high);
  Lifetimes same{};
  while (same[0] + 1U < ages && total(same).room < capacity) {
    same.fill(same[0] + 1);
  }
  return total(best).hits > total(same).hits * (1 + P(MARGIN, 0.02F)) ? best : Lifetimes{};
}

bool ReuseModel::advance(double capacity) noexcept {
  count_epoch();
  if (epoch_ % 4 != 0) {
    return false;
  }
  estimate();
  const Lifetimes earlier = lifetimes_;
  lifetimes_ = choose(capacity);
  return lifetimes_ != earlier;
}

}  // namespace tenure
