// Byte counts, as programs and people write them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "tenure/export.h"

namespace tenure {

static_assert(sizeof(std::size_t) == 8, "Tenure needs a 64-bit target");

// A host or device address, or one that stands for bytes that neither can reach.
using Address = std::uint64_t;

inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;
inline constexpr std::size_t GiB = 1024 * MiB;
inline constexpr std::size_t TiB = 1024 * GiB;
inline constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

// Reads "4096", "512MiB", "1.5 GB" or "8g", in any letter case. KB, MB, GB, TB and PB are decimal;
// KiB and a bare letter are binary. Fractions of a byte are dropped. Throws `invalid_argument`.
TENURE_API std::size_t parse_size(std::string_view text);

// "512 B" or "1.50 GiB". For reading: it rounds.
TENURE_API std::string format_size(std::size_t bytes);

}  // namespace tenure
