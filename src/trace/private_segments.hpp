// Finds which blocks of a snapshot lie in private pools. Only the final state names those.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "trace/trace.hpp"

namespace tenure::trace {

// For `Trace::private_segments`.
std::vector<PrivateSegment> find_private_segments(const Trace& trace);

// The index among `segments` of the one in which the block lies.
std::optional<std::size_t> private_segment_of(const Trace& trace,
                                              const std::vector<PrivateSegment>& segments,
                                              BlockId block);

}  // namespace tenure::trace
