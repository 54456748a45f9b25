#include "trace/snapshot_caveats.hpp"

#include <fmt/format.h>

#include "base/arithmetic.hpp"

namespace tenure::trace {
namespace {

// The call that starts a history.
std::string recorder_of(const Trace& trace) {
  const char* const module = trace.device_kind == DeviceKind::npu     ? "torch_npu.npu.memory."
                             : trace.device_kind == DeviceKind::xpu   ? "torch.xpu.memory."
                             : trace.device_kind == DeviceKind::other ? ""
                                                                      : "torch.cuda.memory.";
  return module + std::string("_record_memory_history()");
}

void add_on_stacks(const Trace& trace, std::vector<std::string>& caveats) {
  if (trace.frames.empty() && !trace.sizes.empty()) {
    caveats.emplace_back(
        "The snapshot has no stacks, so no line can be blamed. They are recorded from the call "
        "of " +
        recorder_of(trace) + " on.");
    return;
  }
  std::size_t bytes = 0;
  for (BlockId block = 0; block < trace.live_at_start; ++block) {
    bytes += trace.origin_of(block).stack == 0 ? trace.sizes[block] : 0;
  }
  if (bytes > trace.peak_live_bytes / 1000) {
    caveats.push_back(fmt::format(
        "{} was allocated before the recorded events and has no stack. To see whose it is, call "
        "{} earlier, or with a larger max_entries.",
        format_size(bytes), recorder_of(trace)));
  }
}

void add_on_rules(const Trace& trace, std::vector<std::string>& caveats) {
  std::size_t in_private_pools = 0;
  for (const Segment& segment : trace.segments) {
    in_private_pools = saturating_add(in_private_pools, segment.is_private() ? segment.size : 0);
  }
  if (in_private_pools != 0) {
    caveats.push_back(
        fmt::format("{} is in the private pools of graphs or MemPools. A replay holds all of that "
                    "on every allocator, whether it is live or free.",
                    format_size(in_private_pools)));
  }
  if (trace.settings->garbage_collection_threshold > 0) {
    caveats.emplace_back(
        "The program set garbage_collection_threshold. The models give their cache back only when "
        "the device is full, so their peak reserved may be higher than the program's.");
  }
}

}  // namespace

std::vector<std::string> snapshot_caveats(const Trace& trace, std::size_t vanished,
                                          bool simulated) {
  if (simulated) {
    return {
        "Tenure exported this snapshot from a file that had no segments. Its addresses and "
        "segments are simulated, and are left aside here."};
  }
  std::vector<std::string> caveats;
  if (!trace.has_history()) {
    caveats.emplace_back(
        "The snapshot has no allocations or frees, only the state when it was taken, so an earlier "
        "peak and the cause of any fragmentation are unknown. To record events, call " +
        recorder_of(trace) + " before the work begins.");
  }
  if (vanished != 0) {
    caveats.push_back(fmt::format(
        "The events and the final state disagree: {} of the blocks are never freed, yet are not in "
        "the state. The file was cut short or edited, or frees went unrecorded. Such a block is "
        "taken as live until its address is used again, and the real peak may differ.",
        vanished));
  } else if (!trace.recorded_peak_reserved_bytes) {
    caveats.emplace_back(
        "The final segments are missing or do not match the events, so what PyTorch had reserved "
        "is unknown, and memory from before the first event may be missing.");
  }
  if (trace.sizes_are_rounded) {
    caveats.emplace_back(
        "This old snapshot has the sizes of blocks and not of requests, so what was lost to "
        "rounding counts as live data.");
  }
  add_on_stacks(trace, caveats);
  add_on_rules(trace, caveats);
  return caveats;
}

}  // namespace tenure::trace
