// Where an allocator put each block of a trace and what it held over time: as the file recorded it,
// or in one pass of a replay. Positions are those of trace.hpp.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "replay/candidate.hpp"
#include "trace/trace.hpp"

namespace tenure::replay {

// A range that an allocator held from one position until another.
struct Span {
  static constexpr std::size_t never = unlimited;

  Address address = 0;
  std::size_t size = 0;
  Stream stream;
  std::size_t begin = 0;
  std::size_t end = never;
};

// Each list is empty where it is not known. Of replays, only the models tell their spans.
struct Layout {
  std::vector<Address> addresses;  // by block, up to a refusal; 0 where unknown
  std::vector<trace::ReservedBytes> reserved;
  std::vector<Span> spans;                // in address order
  std::optional<std::size_t> stopped_at;  // the position of the request that was refused

  std::size_t peak_reserved_bytes() const noexcept;
};

Layout recorded_layout(const trace::Trace& trace);
Layout replayed_layout(const trace::Trace& trace, const Candidate& candidate,
                       std::optional<std::size_t> capacity);

}  // namespace tenure::replay
