// Measures what a trace costs on one allocator. docs/replay.md defines each figure.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "replay/candidate.hpp"
#include "replay/player.hpp"
#include "trace/trace.hpp"

namespace tenure::replay {

// A smallest device is a multiple of it.
inline constexpr std::size_t capacity_step = 2 * MiB;

struct ReplayOptions {
  std::optional<std::size_t> capacity{};
  std::size_t passes = 1;
};

// From the first two passes and a later one, which run even if fewer were asked for.
struct Warmth {
  std::uint64_t warm_up_calls = 0;
  std::chrono::nanoseconds warm_up_time{};
  std::uint64_t warm_calls = 0;
  double nanoseconds_per_operation = 0;
};

struct Result {
  std::string allocator;
  std::string policy;  // the name in its spec
  bool model = false;
  bool simulated = false;
  bool contents_checked = false;
  std::optional<Refusal> refusal;
  std::size_t peak_reserved_bytes = 0;
  std::optional<std::size_t> min_capacity_bytes;  // none if no device is large enough
  std::vector<std::uint64_t> driver_calls;        // by pass; 0 for those after a refusal
  std::optional<Warmth> warmth;                   // none if one of its passes was refused

  bool fits() const noexcept { return !refusal; }
};

Result replay(const trace::Trace& trace, const Candidate& candidate, const ReplayOptions& options);

// `Result::min_capacity_bytes` alone.
std::optional<std::size_t> smallest_device(const trace::Trace& trace, const Candidate& candidate,
                                           std::size_t passes);

}  // namespace tenure::replay
