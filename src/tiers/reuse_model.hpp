// Learns how long each kind of block is worth keeping.
//
// Time is counted in epochs, each a small part of the time in which the tier turns over. For each
// kind and age it counts the blocks that waited and those that were used again, evicted ones
// included. Room then goes to the kinds and ages that earn the most hits for it, which gives each
// kind a lifetime. Unless that promises more hits than one lifetime for all, every lifetime is 0,
// which is LRU. Not thread-safe, and nothing allocates.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tenure {

class ReuseModel {
 public:
  // A kind is one value of each of these features; the evictor gives them their meaning.
  static constexpr std::array<std::size_t, 3> feature_values{10, 4, 2};
  static constexpr std::size_t kinds = feature_values[0] * feature_values[1] * feature_values[2];

  static constexpr std::uint8_t kind_of(int first, int second, int third) noexcept {
    return static_cast<std::uint8_t>(first +
                                     feature_values[0] * (second + feature_values[1] * third));
  }

  // A block starts to wait for its next use now; or stops, having waited since that epoch.
  void enter(std::size_t kind) noexcept {
    ++counts_[kind].by_epoch[epoch_ % horizon];
    ++counts_[kind].waiting[0];
  }
  void withdraw(std::size_t kind, std::uint64_t since) noexcept;
  void reuse(std::size_t kind, std::uint64_t since) noexcept;

  // Starts the next epoch, for a tier of that many blocks. Returns whether a lifetime has changed.
  bool advance(double capacity) noexcept;

  std::uint64_t epoch() const noexcept { return epoch_; }
  std::uint64_t lifetime(std::size_t kind) const noexcept { return lifetimes_[kind]; }

 private:
  // Ages are counted in bins: one for each of the first 8, and then 4 for each doubling.
  static constexpr std::size_t horizon = 512;
  static constexpr std::size_t bins = 32;

  template <typename T>
  using ByKind = std::array<T, kinds>;
  using ByBin = std::array<double, bins>;

  struct Counts {
    std::array<std::uint32_t, horizon> by_epoch{};  // the waiting blocks, by their last use
    std::array<std::uint32_t, bins> waiting{};      // the same, by age

    // These fade, so that the model follows the workload.
    ByBin waited{};  // in epochs
    ByBin reused{};

    ByBin chance{};  // of a use in one epoch, as last estimated
  };

  // Of one epoch's blocks, if they are kept until some age.
  struct Yield {
    double hits = 0;
    double room = 0;
  };

  struct Plan {
    ByKind<double> lifetimes{};
    Yield total;
  };

  void count_epoch() noexcept;
  void follow_pace() noexcept;
  ByBin fit_ages(const ByKind<double>& by_kind) const noexcept;
  ByKind<double> fit_kinds(const ByBin& by_age) const noexcept;
  void estimate_yields() noexcept;
  Plan plan_at(double price) const noexcept;
  Plan plan_for(double room) const noexcept;
  double hits_under_lru(double room) const noexcept;

  std::uint64_t epoch_ = 0;
  double epochs_counted_ = 0;  // fades as the counts do
  double reuses_seen_ = 0;     // since the last plan
  double reuses_foreseen_ = 0;
  ByKind<Counts> counts_{};
  ByKind<std::array<Yield, bins + 1>> yields_{};  // by the number of bins that they are kept
  ByKind<std::uint16_t> lifetimes_{};
};

}  // namespace tenure
