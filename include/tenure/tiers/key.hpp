// What a block is stored under: a key in a namespace. Both are plain values.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>

#include "tenure/export.h"

namespace tenure {

// Stands for a block together with all blocks before it. Keys need not look random.
struct TENURE_API Key {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  constexpr Key() = default;
  constexpr Key(std::uint64_t low_bits, std::uint64_t high_bits = 0) noexcept
      : low(low_bits), high(high_bits) {}

  // Up to 16 bytes are the key itself, little-endian. From 17 to 64, such as a SHA-256, are
  // digested to 128 bits, in a way that never changes. Any other length is `invalid_argument`.
  static Key from_bytes(std::span<const std::byte> bytes);

  // The key of the bytes that the digits spell, two for each.
  static Key from_hex(std::string_view digits);

  friend auto operator<=>(const Key&, const Key&) = default;
};

struct NamespaceOptions {
  std::string_view model{};
  std::string_view dtype{};
  std::string_view adapter{};
  std::uint32_t rank = 0;

  // What only the engine knows of how it packs a block, such as its attention kernel.
  std::string_view engine{};
};

// A digest of whatever besides the key decides a block's bytes. It is the same in every process
// and every version.
class TENURE_API Namespace {
 public:
  Namespace() noexcept : Namespace(NamespaceOptions{}) {}
  explicit Namespace(const NamespaceOptions& options) noexcept;

  static Namespace from_digest(Key digest) noexcept { return {digest.low, digest.high}; }
  Key digest() const noexcept { return digest_; }

  friend auto operator<=>(const Namespace&, const Namespace&) = default;

 private:
  Namespace(std::uint64_t low, std::uint64_t high) noexcept : digest_(low, high) {}

  Key digest_;
};

// 32 hexadecimal digits, the high ones first.
TENURE_API std::string to_string(Key key);
TENURE_API std::ostream& operator<<(std::ostream& out, Key key);
TENURE_API std::ostream& operator<<(std::ostream& out, const Namespace& space);

}  // namespace tenure
