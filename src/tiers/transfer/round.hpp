// The copies between some of a caller's blocks and as many slots of a tier.
//
// They go in steps, each of which copies some layers of every block. A round knows only addresses,
// so it keeps no memory alive.
#pragma once

#include <vector>

#include "core/copy_batch.hpp"
#include "tiers/transfer/progress.hpp"
#include "tiers/transfer/thread_pool.hpp"

namespace tenure::transfer {

struct Round {
  struct Step {
    std::vector<CopyRun> runs;
    std::size_t size = 0;          // of one block's part
    std::size_t ready_layers = 0;  // those that the whole transfer has in place after it
  };

  CopyBatch batch(const Step& step) const noexcept { return {to, from, step.runs, blocks}; }

  Place to;
  Place from;
  std::vector<BlockPair> blocks;
  std::vector<Step> steps;
};

// Each of these reports the layers as they are ready, and returns or throws only when nothing is
// being copied any more. False if the transfer was cancelled before all was copied.

// For any places. Where the host can address both, the pool's threads share a large round.
bool copy_round_on_host(Round round, Progress& progress, ThreadPool& pool);

// On a stream of its own, after the fence.
bool copy_round_on_device(const Round& round, Progress& progress, Place device, const Fence& after);

}  // namespace tenure::transfer
