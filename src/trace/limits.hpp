// What the readers refuse, so that a small or damaged file cannot take a machine's memory or time.
// Each is checked while the file is read. docs/traces.md compares them with real files.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tenure/size.hpp"

namespace tenure::trace {

inline constexpr std::uint64_t max_file_size = 64 * GiB;  // unpacked
inline constexpr std::size_t max_line_size = 64 * KiB;
inline constexpr std::size_t max_request_size = MiB;    // of a line in a request trace
inline constexpr std::size_t max_text_size = 64 * MiB;  // of one string in a pickle or in JSON
inline constexpr std::size_t max_nesting = 200;
inline constexpr int max_device = 65535;

// Far above any real workload, and low enough that no replay's sums can wrap.
inline constexpr std::size_t max_live_bytes = std::size_t{1} << 56;

// An amount that may grow with another, and that any small file is allowed some of.
struct Expansion {
  std::uint64_t factor = 0;
  std::uint64_t allowance = 0;

  constexpr bool exceeded(std::uint64_t amount, std::uint64_t of) const noexcept {
    return amount > allowance + factor * of;
  }
};

inline constexpr Expansion unpacked_per_stored_byte{500, 8 * MiB};
inline constexpr Expansion values_per_stored_byte{64, std::uint64_t{1} << 21};
inline constexpr Expansion visits_per_byte{64, std::uint64_t{1} << 20};

// These cut and do not refuse.
inline constexpr std::size_t max_name_size = 4096;    // of a file, a function, a tag or a marker
inline constexpr std::size_t max_stack_depth = 1024;  // the innermost frames are kept

}  // namespace tenure::trace
