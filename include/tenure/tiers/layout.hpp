// Where the parts of each block lie in memory, such as an engine's KV tensors.
//
// Outside a layout, a block's bytes are layer 0's, then layer 1's, and so on. Unless the layout is
// strided, each layer has the same parts: K and V, or one for a latent cache. A layout keeps its
// views alive, never changes, and is cheap to copy.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <memory>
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

// One layer of an engine's cache, as a tensor whose first dimension counts the blocks.
struct StridedLayer {
  View memory;  // from its first element to its last
  std::vector<std::size_t> shape;
  std::vector<std::size_t> strides;  // in bytes
  std::size_t element_size = 1;
  std::string dtype{};
};

class BlockMap;

// The factories throw `invalid_argument` unless the memory holds a whole number of blocks in one
// place, no two blocks or layers share a byte, and a part has whole bytes for each of its elements.
class TENURE_API Layout {
 public:
  // [block][layer][part]
  static Layout contiguous(const View& memory, BlockShape shape);

  // One view for each layer, all of one size and place; or one view with all layers in a row.
  static Layout per_layer(std::vector<View> layers, BlockShape shape,
                          LayerOrder order = LayerOrder::parts_first);

  // The dimensions may be in any order. Layers may interleave in one allocation, be padded, and
  // differ in size and type. A layer's bytes are in the order of memory, so a block loads only into
  // a layout with the same types, shapes and order. It is for saves and loads, and cannot be a
  // tier.
  static Layout strided(const std::vector<StridedLayer>& layers);

  // That of a strided layout has its layers, and no parts.
  const BlockShape& shape() const noexcept;
  bool is_strided() const noexcept { return shape().parts == 0; }

  std::size_t blocks() const noexcept { return blocks_; }
  std::size_t block_size() const noexcept { return block_size_; }
  Place place() const noexcept { return place_; }

  // All of its memory.
  const std::vector<View>& views() const noexcept;

  // Whether each block is in one piece.
  bool is_contiguous() const noexcept;

  // These throw `out_of_bounds`, and `block` throws `invalid_argument` unless it is in one piece.
  View part(std::size_t block, std::size_t layer, std::size_t part) const;
  View block(std::size_t block) const;

  // The longest run of the block's bytes that starts at `offset` in it.
  Region piece(std::size_t block, std::size_t offset) const;

  // For the library, which alone knows the type.
  const BlockMap& map() const noexcept;

 private:
  struct State;

  Layout(State state, std::size_t blocks);
  static Layout of_pieces(std::vector<View> views, BlockShape shape, std::size_t piece_size);

  std::shared_ptr<const State> state_;
  std::size_t blocks_;
  std::size_t block_size_;
  Place place_;
};

TENURE_API std::ostream& operator<<(std::ostream& out, const Layout& layout);

}  // namespace tenure
