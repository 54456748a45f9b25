// Where each byte of each block of a layout lies: the one form that every kind of layout takes.
//
// A block is a list of runs, in the order of its bytes. A map owns no memory, and never changes.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "core/copy_batch.hpp"
#include "tiers/tier_backend.hpp"

namespace tenure {

// The `size` bytes at `offset` in block n lie at `address + n * stride`.
struct BlockRun {
  Address address = 0;
  std::size_t size = 0;
  std::size_t stride = 0;
  std::size_t offset = 0;
};

// The run that has the byte at this offset in a block.
inline const BlockRun* run_at(std::span<const BlockRun> runs, std::size_t offset) noexcept {
  return &*(std::ranges::upper_bound(runs, offset, {}, &BlockRun::offset) - 1);
}

// The runs that copy a block's bytes from `begin` up to `end`, between two layouts of one size.
std::vector<CopyRun> copy_runs(std::span<const BlockRun> to, std::span<const BlockRun> from,
                               std::size_t begin, std::size_t end);

[[noreturn]] void refuse_layout(const std::string& reason);

class BlockMap {
 public:
  BlockMap(std::vector<BlockRun> runs, std::vector<std::size_t> layer_ends, LayoutDigest digest)
      : runs_(std::move(runs)), layer_ends_(std::move(layer_ends)), digest_(digest) {}

  std::span<const BlockRun> runs() const noexcept { return runs_; }

  // For each layer, the offset in a block at which it ends.
  std::span<const std::size_t> layer_ends() const noexcept { return layer_ends_; }
  std::size_t block_size() const noexcept { return layer_ends_.back(); }
  LayoutDigest digest() const noexcept { return digest_; }

  // Throws `invalid_argument` if any byte belongs to two runs or two of these blocks. Its time does
  // not depend on their number, unless runs of different strides interleave.
  void require_apart(std::size_t blocks, Place place) const;

 private:
  std::vector<BlockRun> runs_;
  std::vector<std::size_t> layer_ends_;
  LayoutDigest digest_;
};

}  // namespace tenure
