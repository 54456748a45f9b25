#include "trace/snapshot_caveats.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/arithmetic.hpp"

namespace tenure::trace {
namespace {

// CUDA's allocator makes a small block exactly its request, rounded up to 512 bytes. Ascend's adds
// 32 bytes first.
bool pads_requests(const Trace& trace) {
  const auto padded = [](const Segment::Block& block) {
    return block.requested != 0 && block.requested % 512 == 0 &&
           block.size == block.requested + 512;
  };
  return !trace.settings->rounds_to_divisions &&
         std::any_of(trace.segments.begin(), trace.segments.end(), [&](const Segment& segment) {
           return segment.small &&
                  std::any_of(segment.blocks.begin(), segment.blocks.end(), padded);
         });
}

void add_on_stacks(const Trace& trace, std::vector<std::string>& caveats) {
  if (trace.frames.empty() && !trace.sizes.empty()) {
    caveats.emplace_back(
        "The snapshot has no stacks, so no line can be blamed. They are recorded from the call of "
        "torch.cuda.memory._record_memory_history() on.");
    return;
  }
  std::size_t bytes = 0;
  for (BlockId block = 0; block < trace.live_at_start; ++block) {
    bytes += trace.origin_of(block).stack == 0 ? trace.sizes[block] : 0;
  }
  if (bytes > trace.peak_live_bytes / 1000) {
    caveats.push_back(fmt::format(
        "{} was allocated before the recorded events and has no stack. To see whose it is, call "
        "torch.cuda.memory._record_memory_history() earlier, or with a larger max_entries.",
        format_size(bytes)));
  }
}

void add_on_rules(const Trace& trace, std::vector<std::string>& caveats) {
  if (trace.device == cpu_device) {
    caveats.emplace_back(
        "This is pinned host memory, which PyTorch rounds up to powers of two. The models are of "
        "its allocator for devices.");
  }
  std::size_t in_private_pools = 0;
  for (const Segment& segment : trace.segments) {
    const bool is_private = segment.pool != decltype(segment.pool){};
    in_private_pools = saturating_add(in_private_pools, is_private ? segment.size : 0);
  }
  if (in_private_pools != 0) {
    caveats.push_back(
        fmt::format("{} is in the private pools of CUDA graphs or MemPools. A replay does not keep "
                    "those apart, and so may need less than the program does.",
                    format_size(in_private_pools)));
  }
  const Settings& settings = *trace.settings;
  if (settings.max_split_size || settings.garbage_collection_threshold > 0 ||
      settings.rounds_to_divisions) {
    caveats.emplace_back(
        "The program set max_split_size_mb, garbage_collection_threshold or "
        "roundup_power2_divisions. The models of PyTorch's allocator use the defaults.");
  }
  if (pads_requests(trace)) {
    caveats.emplace_back(
        "The recorded allocator pads its requests, as that of Ascend NPUs does and CUDA's does "
        "not, so the models of PyTorch's allocator may differ from it.");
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
        "peak and the cause of any fragmentation are unknown. To record events, call "
        "torch.cuda.memory._record_memory_history() before the work begins.");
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
