#include "trace/profile_caveats.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace tenure::trace {

std::vector<std::string> profile_caveats(const Trace& trace, const ProfileFacts& facts) {
  std::vector<std::string> caveats;
  if (trace.addresses.empty() && trace.has_history()) {
    caveats.emplace_back(
        "This trace has no addresses, so each free is paired with the newest live block of its "
        "size. Live bytes over time and their peak do not depend on that. Lifetimes do, so "
        "fragmentation, the smallest devices and the holders are estimates.");
  }
  if (trace.device == cpu_device) {
    caveats.emplace_back(
        "This is host memory, of which the profiler sees only tensors that were made while it "
        "ran.");
    if (facts.from_earlier_profiles != 0) {
      caveats.push_back(fmt::format(
          "Its totals begin at {}, from earlier profiles or cycles of a schedule. They also count "
          "tensors that were freed between those, so they are left aside.",
          format_size(facts.from_earlier_profiles)));
    }
  } else {
    if (!facts.has_totals) {
      caveats.emplace_back(
          "It has no totals, so memory that was allocated before profiling began and never freed, "
          "such as the weights, is missing from every figure, and what PyTorch reserved is "
          "unknown.");
    }
    caveats.emplace_back(
        "The profiler records block sizes and no streams, so what is lost to rounding counts as "
        "live data, and memory stranded on a stream cannot be seen.");
  }
  if (facts.unseen_at_start != 0) {
    caveats.push_back(fmt::format(
        "{} was allocated before profiling began and is known only from the totals. It is replayed "
        "as one block, so the waste among its real blocks is not in the replays.",
        format_size(facts.unseen_at_start)));
  }
  if (facts.corrections != 0) {
    caveats.push_back(fmt::format(
        "At {} of its events the total does not follow from the events before, as when a thread is "
        "not profiled. Blocks with no stack make up any shortfall.",
        facts.corrections));
  }
  if (facts.has_functions) {
    caveats.emplace_back(
        "The profiler gives the line where a Python function begins, not the line that allocated.");
  } else if (std::all_of(trace.frames.begin(), trace.frames.end(),
                         [](const Frame& frame) { return frame.file.empty(); })) {
    caveats.emplace_back(
        "It has no Python stacks, so no line can be blamed. To get them, profile with "
        "with_stack=True.");
  }
  return caveats;
}

}  // namespace tenure::trace
