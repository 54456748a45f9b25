// Seeded randomness, so that a failure repeats.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace tenure::test {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::size_t below(std::size_t bound) { return engine_() % bound; }
  bool one_in(std::size_t count) { return below(count) == 0; }

  std::size_t log_uniform(std::size_t least, std::size_t most) {
    const double share = static_cast<double>(engine_() >> 11) * 0x1p-53;
    const auto low = static_cast<double>(least);
    return static_cast<std::size_t>(low * std::pow(static_cast<double>(most) / low, share));
  }

  template <typename T>
  T remove_one(std::vector<T>& items) {
    std::swap(items[below(items.size())], items.back());
    T item = std::move(items.back());
    items.pop_back();
    return item;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tenure::test
