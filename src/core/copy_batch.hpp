// Many small copies that have one pattern: the same runs of bytes, for each of some blocks.
//
// It refers to its runs and blocks, and so is only an argument. No piece overlaps one that is
// written, so they may be copied in any order.
#pragma once

#include <cstddef>
#include <span>

#include "tenure/place.hpp"

namespace tenure {

// For block n, a side's bytes lie at its address plus n times its stride.
struct CopyRun {
  Address to = 0;
  std::size_t to_stride = 0;
  Address from = 0;
  std::size_t from_stride = 0;
  std::size_t size = 0;
};

struct BlockPair {
  std::size_t to = 0;
  std::size_t from = 0;
};

struct CopyPiece {
  Address to = 0;
  Address from = 0;
  std::size_t size = 0;
};

struct CopyBatch {
  Place to;  // `pinned` also for other host memory, if all of these pieces of it are pinned
  Place from;
  std::span<const CopyRun> runs;
  std::span<const BlockPair> blocks;

  // Block by block. Pieces that follow one another on both sides are joined.
  template <typename Visit>
  void for_each_piece(Visit visit) const {
    CopyPiece piece;
    for (const BlockPair& block : blocks) {
      for (const CopyRun& run : runs) {
        const CopyPiece next{run.to + block.to * run.to_stride,
                             run.from + block.from * run.from_stride, run.size};
        if (next.to == piece.to + piece.size && next.from == piece.from + piece.size) {
          piece.size += next.size;
          continue;
        }
        if (piece.size != 0) {
          visit(piece);
        }
        piece = next;
      }
    }
    if (piece.size != 0) {
      visit(piece);
    }
  }
};

}  // namespace tenure
