// Sorts sizes into bins, 32 for each power of two, and finds the nearest bin in use in constant
// time. A larger size never has a smaller bin. Not thread-safe.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace tenure {

class SizeBins {
 public:
  static constexpr std::uint32_t count = 1920;
  static constexpr std::uint32_t none = count;

  static constexpr std::uint32_t bin_of(std::uint64_t size) noexcept {
    const auto shift = static_cast<std::uint32_t>(63 ^ std::countl_zero(size | 32)) - 5;
    return shift * 32 + static_cast<std::uint32_t>(size >> shift);
  }

  // `none` is always marked, so a search upwards needs no test for running off the end.
  SizeBins() noexcept { mark(none); }

  bool marked(std::uint32_t bin) const noexcept { return (words_[bin / 64] >> bin % 64 & 1) != 0; }

  void mark(std::uint32_t bin) noexcept {
    words_[bin / 64] |= std::uint64_t{1} << bin % 64;
    summary_ |= std::uint64_t{1} << bin / 64;
  }

  // The bin must be marked. Written without branches: under churn they would be coin tosses.
  void unmark_if(std::uint32_t bin, bool condition) noexcept {
    std::uint64_t& word = words_[bin / 64];
    word ^= static_cast<std::uint64_t>(condition) << bin % 64;
    summary_ ^= static_cast<std::uint64_t>(word == 0) << bin / 64;
  }

  // The lowest marked bin that is `bin` or higher.
  std::uint32_t first_from(std::uint32_t bin) const noexcept {
    const std::uint64_t near = words_[bin / 64] >> bin % 64;
    if (near != 0) {
      return bin + lowest_bit(near);
    }
    const std::uint32_t word = bin / 64 + 1 + lowest_bit(summary_ >> (bin / 64 + 1));
    return word * 64 + lowest_bit(words_[word]);
  }

  // The highest marked bin below `bin`, or `none`.
  std::uint32_t last_below(std::uint32_t bin) const noexcept {
    std::uint32_t word = bin / 64;
    std::uint64_t bits = words_[word] & ((std::uint64_t{1} << bin % 64) - 1);
    if (bits == 0) {
      const std::uint64_t lower_words = summary_ & ((std::uint64_t{1} << word) - 1);
      if (lower_words == 0) {
        return none;
      }
      word = highest_bit(lower_words);
      bits = words_[word];
    }
    return word * 64 + highest_bit(bits);
  }

 private:
  static std::uint32_t lowest_bit(std::uint64_t bits) noexcept {
    return static_cast<std::uint32_t>(__builtin_ctzll(bits));
  }

  static std::uint32_t highest_bit(std::uint64_t bits) noexcept {
    return static_cast<std::uint32_t>(63 ^ __builtin_clzll(bits));
  }

  std::uint64_t summary_ = 0;  // bit i: words_[i] is not 0
  std::array<std::uint64_t, count / 64 + 1> words_{};
};

static_assert(SizeBins::bin_of(~std::uint64_t{0}) == SizeBins::count - 1);

}  // namespace tenure
