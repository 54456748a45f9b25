#include "tenure/tiers/layout.hpp"

#include <algorithm>
#include <ostream>
#include <string>
#include <utility>

#include "tenure/error.hpp"
#include "tiers/layout_digest.hpp"
#include "tiers/layout_map.hpp"
#include "tiers/layout_strided.hpp"

namespace tenure {
namespace {

std::size_t checked_block_size(const BlockShape& shape) {
  std::size_t size = 0;
  if (__builtin_mul_overflow(shape.layers, shape.parts, &size) ||
      __builtin_mul_overflow(size, shape.part_size, &size) || size == 0) {
    refuse_layout("no block has " + std::to_string(shape.layers) + " layers of " +
                  std::to_string(shape.parts) + " parts of " + std::to_string(shape.part_size) +
                  " bytes");
  }
  std::size_t element_size = shape.part_size;
  for (const std::size_t dimension : shape.part_shape) {
    if (dimension == 0 || element_size % dimension != 0) {
      refuse_layout("a part of " + std::to_string(shape.part_size) +
                    " bytes cannot have the dimensions that are given for it");
    }
    element_size /= dimension;
  }
  return size;
}

void require_multiple(const View& view, std::size_t unit) {
  if (view.size() == 0 || view.size() % unit != 0) {
    refuse_layout(std::to_string(view.size()) + " bytes are not one or more blocks of " +
                  std::to_string(unit));
  }
}

std::vector<View> split_evenly(const std::vector<View>& views, std::size_t count) {
  std::vector<View> pieces;
  for (const View& view : views) {
    for (std::size_t i = 0; i < count; ++i) {
      pieces.push_back(view.subview(view.size() / count * i, view.size() / count));
    }
  }
  return pieces;
}

void require_below(std::size_t value, std::size_t count, const char* name) {
  if (value >= count) {
    throw Error(ErrorCode::out_of_bounds, std::string("there is no ") + name + " " +
                                              std::to_string(value) + ": the layout has " +
                                              std::to_string(count));
  }
}

}  // namespace

struct Layout::State {
  std::vector<View> views;
  BlockShape shape;
  BlockMap map;
};

Layout::Layout(State state, std::size_t blocks)
    : state_(std::make_shared<const State>(std::move(state))),
      blocks_(blocks),
      block_size_(map().block_size()),
      place_(views().front().place()) {
  if (place_.has_bytes()) {
    map().require_apart(blocks_, place_);
  }
}

// Each view has one piece of every block, and becomes one run.
Layout Layout::of_pieces(std::vector<View> views, BlockShape shape, std::size_t piece_size) {
  std::vector<BlockRun> runs;
  runs.reserve(views.size());
  for (const View& view : views) {
    runs.push_back({view.address(), piece_size, piece_size, runs.size() * piece_size});
  }
  std::vector<std::size_t> layer_ends(shape.layers);
  for (std::size_t layer = 0; layer < shape.layers; ++layer) {
    layer_ends[layer] = (layer + 1) * shape.parts * shape.part_size;
  }
  BlockMap map(std::move(runs), std::move(layer_ends), layout_digest(std::span(&shape, 1)));
  const std::size_t blocks = views.front().size() / piece_size;
  return {{std::move(views), std::move(shape), std::move(map)}, blocks};
}

Layout Layout::contiguous(const View& memory, BlockShape shape) {
  const std::size_t block_size = checked_block_size(shape);
  require_multiple(memory, block_size);
  return of_pieces({memory}, std::move(shape), block_size);
}

Layout Layout::per_layer(std::vector<View> layers, BlockShape shape, LayerOrder order) {
  const std::size_t block_size = checked_block_size(shape);
  if (layers.size() == 1) {
    require_multiple(layers.front(), block_size);
    layers = split_evenly(layers, shape.layers);
  }
  if (layers.size() != shape.layers) {
    refuse_layout(std::to_string(layers.size()) + " views for " + std::to_string(shape.layers) +
                  " layers");
  }
  const std::size_t layer_size = block_size / shape.layers;
  for (const View& layer : layers) {
    require_multiple(layer, layer_size);
    if (layer.size() != layers.front().size() || layer.place() != layers.front().place()) {
      refuse_layout("the layers differ: " + to_string(layers.front().region()) + ", and " +
                    to_string(layer.region()));
    }
  }
  if (order == LayerOrder::blocks_first) {
    return of_pieces(std::move(layers), std::move(shape), layer_size);
  }
  std::vector<View> parts = split_evenly(layers, shape.parts);
  const std::size_t part_size = shape.part_size;
  return of_pieces(std::move(parts), std::move(shape), part_size);
}

Layout Layout::strided(const std::vector<StridedLayer>& layers) {
  BlockMap map = map_of_strided(layers);
  std::vector<View> views;
  views.reserve(layers.size());
  for (const StridedLayer& layer : layers) {
    views.push_back(layer.memory);
  }
  return {{std::move(views), {.layers = layers.size(), .parts = 0}, std::move(map)},
          layers.front().shape.front()};
}

const BlockShape& Layout::shape() const noexcept {
  return state_->shape;
}

const std::vector<View>& Layout::views() const noexcept {
  return state_->views;
}

const BlockMap& Layout::map() const noexcept {
  return state_->map;
}

bool Layout::is_contiguous() const noexcept {
  return map().runs().size() == 1 && views().size() == 1;
}

Region Layout::piece(std::size_t block, std::size_t offset) const {
  require_below(block, blocks_, "block");
  require_below(offset, block_size_, "byte of a block");
  const BlockRun& run = *run_at(map().runs(), offset);
  const std::size_t inside = offset - run.offset;
  return {place_, run.address + block * run.stride + inside, run.size - inside};
}

View Layout::part(std::size_t block, std::size_t layer, std::size_t part) const {
  require_below(block, blocks_, "block");
  require_below(layer, shape().layers, "layer");
  require_below(part, shape().parts, "part");
  const std::size_t offset = (layer * shape().parts + part) * shape().part_size;
  const std::size_t piece_size = map().runs().front().size;
  return views()[offset / piece_size].subview(block * piece_size + offset % piece_size,
                                              shape().part_size);
}

View Layout::block(std::size_t block) const {
  require_below(block, blocks_, "block");
  if (!is_contiguous()) {
    const std::size_t pieces = std::max(views().size(), map().runs().size());
    throw Error(ErrorCode::invalid_argument, "each block of this layout is in " +
                                                 std::to_string(pieces) +
                                                 " pieces: ask for its parts, or copy it");
  }
  return views().front().subview(block * map().runs().front().stride, block_size_);
}

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  const char* kind = layout.is_contiguous() ? " contiguous" : " per-layer";
  return out << layout.blocks() << (layout.is_strided() ? " strided" : kind) << " blocks of "
             << format_size(layout.block_size()) << " on " << layout.place();
}

}  // namespace tenure
