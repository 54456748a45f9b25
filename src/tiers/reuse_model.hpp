// Learns how long each kind of block is worth keeping.
//
// Time is counted in epochs, each a small part of the time in which the tier turns over. For each
// kind and age it counts the blocks that waited and those that were used again, evicted ones
// included. Room then goes to the kinds and ages that earn the most hits for it, which gives each
// kind a lifetime. Unless that promises clearly more hits than one lifetime for all, they are all
// the same, which is LRU. Not thread-safe, and nothing allocates.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tenure {

class ReuseModel {
 public:
  static constexpr std::size_t kinds = 32;
  static constexpr std::size_t ages = 256;

  // A block starts to wait for its next use now; or stops, having waited since that epoch.
  void enter(std::size_t kind) noexcept { ++waiting_[kind][epoch_ % ages]; }
  void withdraw(std::size_t kind, std::uint64_t since) noexcept;
  void reuse(std::size_t kind, std::uint64_t since) noexcept;

  // Starts the next epoch, for a tier of that many blocks. Returns whether a lifetime has changed.
  bool advance(double capacity) noexcept;

  std::uint64_t epoch() const noexcept { return epoch_; }
  std::size_t lifetime(std::size_t kind) const noexcept { return lifetimes_[kind]; }

 private:
  template <typename T>
  using Table = std::array<std::array<T, ages>, kinds>;
  using Lifetimes = std::array<std::uint16_t, kinds>;

  // For each epoch's new blocks of a kind, if they are kept that long.
  struct Yield {
    float hits = 0;
    float room = 0;
  };

  void count_epoch() noexcept;
  void estimate() noexcept;
  Yield total(const Lifetimes& lifetimes) const noexcept;
  Lifetimes best_at(float price) const noexcept;
  Lifetimes choose(double capacity) const noexcept;

  std::uint64_t epoch_ = 0;
  Table<std::uint32_t> waiting_{};  // by the epoch of the last use
  Table<float> waited_{};           // by age, as are the next two; old counts fade
  Table<float> reused_{};
  Table<Yield> yields_{};
  float epochs_counted_ = 0;
  Lifetimes lifetimes_{};
};

}  // namespace tenure
