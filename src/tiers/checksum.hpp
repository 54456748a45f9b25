// The checksums of whatever leaves memory: XXH3, from xxHash. They catch accidents, not attackers.
//
// Their values are part of the stored formats, so they never change, and they are the same on every
// processor. Thread-safe. The cost is about that of reading the bytes once.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace tenure {

// False in a library that was built without xxHash. The others then throw `invalid_configuration`.
bool has_checksums() noexcept;

// For a tier to call as it opens.
void require_checksums();

std::uint64_t checksum(std::span<const std::byte> bytes, std::uint64_t seed = 0);

// 128 bits, the high word first: enough to stand for a text, such as a namespace.
std::array<std::uint64_t, 2> digest(std::string_view text);

// Covers the block's name too, so that intact bytes under another key or namespace do not pass.
std::uint64_t block_checksum(std::string_view name_space, std::uint64_t key_high,
                             std::uint64_t key_low, std::span<const std::byte> bytes);

}  // namespace tenure
