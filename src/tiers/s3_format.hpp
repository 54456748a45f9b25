// The name and the header of a block in S3, which docs/s3.md describes. Nothing here does I/O.
//
// A reader knows what it asked for, so it makes the header again from the bytes that it got, and
// compares all of it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "tiers/checksum.hpp"
#include "tiers/tier_backend.hpp"

namespace tenure {

// Stored as it lies in memory.
struct S3Header {
  static S3Header of(const BlockId& id, std::span<const std::byte> bytes, LayoutDigest layout) {
    return {.version = layout == any_layout ? 1U : 2U,
            .layout = layout,
            .block_size = bytes.size(),
            .id = id,
            .block_check = block_checksum(id, bytes, layout)};
  }

  friend bool operator==(const S3Header&, const S3Header&) = default;

  std::array<char, 8> magic{'T', 'E', 'N', 'U', 'R', 'E', 'S', '3'};
  std::uint32_t version = 1;
  LayoutDigest layout = any_layout;
  std::uint64_t block_size = 0;
  BlockId id{};
  std::uint64_t block_check = 0;
};

static_assert(sizeof(S3Header) == 64 && std::has_unique_object_representations_v<S3Header>);

inline constexpr std::string_view s3_root = "v1/";

inline std::string s3_namespace_prefix(Key space, std::size_t block_size) {
  return std::string(s3_root) + std::to_string(block_size) + "/" + to_string(space) + "/";
}

// Other block sizes have other names, so they can share a prefix. A key's first block has this name
// whatever its layout, so that one request finds it for a store with none.
inline std::string s3_block_name(const BlockId& id, std::size_t block_size) {
  return s3_namespace_prefix(id.space, block_size) + to_string(id.key);
}

// For a block whose name one of another layout has taken.
inline std::string s3_second_name(const std::string& name, LayoutDigest layout) {
  return name + "." + to_string(Key(layout)).substr(24);
}

}  // namespace tenure
