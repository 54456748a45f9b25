#include "tiers/checksum.hpp"

#include <bit>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tenure {

static_assert(std::endian::native == std::endian::little, "the stored formats are little-endian");

std::uint64_t checksum(std::span<const std::byte> bytes, std::uint64_t seed) noexcept {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::array<std::uint64_t, 2> digest(std::string_view text) noexcept {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return {hash.high64, hash.low64};
}

std::uint64_t block_checksum(std::string_view name_space, std::uint64_t key_high,
                             std::uint64_t key_low, std::span<const std::byte> bytes) noexcept {
  const std::array<std::uint64_t, 2> space = digest(name_space);
  const std::array words{space[0], space[1], key_high, key_low, checksum(bytes)};
  return checksum(std::as_bytes(std::span(words)));
}

}  // namespace tenure
