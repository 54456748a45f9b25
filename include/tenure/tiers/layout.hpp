// Where the parts of each block lie in memory, such as an engine's KV tensors.
//
// A block has the same number of parts in each layer: K and V, or one for a latent cache. Outside a
// layout, its bytes are layer 0's parts, then layer 1's, and so on. A layout keeps its views alive,
// and never changes.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <string>
#include <vector>

#include "tenure/storage.hpp"

namespace tenure {

// Tiers outside memory record it with each block, and a block of another shape is never a hit. One
// layer of one part, with no type or dimensions, is plain bytes and matches any shape.
struct BlockShape {
  std::size_t layers = 1;
  std::size_t parts = 2;      // in each layer; K is part 0 and V is part 1
  std::size_t part_size = 0;  // in bytes

  // Of one part, in the order of memory: {tokens, heads, width}, and "float16", for instance.
  std::vector<std::size_t> part_shape{};
  std::string dtype{};
};

// The order of one layer's tensor.
enum class LayerOrder {
  parts_first,   // [part][block]: every K, then every V
  blocks_first,  // [block][part]
};

// The factories throw `invalid_argument` unless the memory holds a whole number of blocks, the
// layers are apart, and a part holds a whole number of bytes for each of its elements.
class TENURE_API Layout {
 public:
  // [block][layer][part]
  static Layout contiguous(const View& memory, BlockShape shape);

  // One view for each layer, all of one size and place; or one view with all layers in a row.
  static Layout per_layer(std::vector<View> layers, BlockShape shape,
                          LayerOrder order = LayerOrder::parts_first);

  const BlockShape& shape() const noexcept { return shape_; }
  std::size_t blocks() const noexcept { return blocks_; }
  std::size_t block_size() const noexcept {
    return shape_.layers * shape_.parts * shape_.part_size;
  }
  Place place() const noexcept { return views_.front().place(); }

  // All of its memory.
  const std::vector<View>& views() const noexcept { return views_; }

  // Whether each block is in one piece.
  bool is_contiguous() const noexcept { return piece_size_ == block_size(); }

  // These throw `out_of_bounds`, and `block` throws `invalid_argument` unless it is in one piece.
  View part(std::size_t block, std::size_t layer, std::size_t part) const;
  View block(std::size_t block) const;

  // The longest run of the block's bytes that starts at `offset` in it.
  Region piece(std::size_t block, std::size_t offset) const;

 private:
  Layout(std::vector<View> views, BlockShape shape, std::size_t piece_size);

  std::vector<View> views_;  // each is [piece][block]
  BlockShape shape_;
  std::size_t piece_size_;
  std::size_t blocks_;
};

TENURE_API std::ostream& operator<<(std::ostream& out, const Layout& layout);

}  // namespace tenure
