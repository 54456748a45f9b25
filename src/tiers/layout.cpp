#include "tenure/tiers/layout.hpp"

#include <algorithm>
#include <ostream>
#include <string>
#include <utility>

#include "tenure/error.hpp"

namespace tenure {
namespace {

[[noreturn]] void refuse_layout(const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, "bad layout: " + reason);
}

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

void require_apart(std::vector<View> layers) {
  std::ranges::sort(layers, {}, &View::address);
  for (std::size_t i = 1; i < layers.size() && layers[i].place().has_bytes(); ++i) {
    if (layers[i].address() - layers[i - 1].address() < layers[i - 1].size()) {
      refuse_layout("two layers share memory, at " + to_string(layers[i].region()));
    }
  }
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

Layout::Layout(std::vector<View> views, BlockShape shape, std::size_t piece_size)
    : views_(std::move(views)),
      shape_(std::move(shape)),
      piece_size_(piece_size),
      blocks_(views_.front().size() / piece_size) {}

Layout Layout::contiguous(const View& memory, BlockShape shape) {
  const std::size_t block_size = checked_block_size(shape);
  require_multiple(memory, block_size);
  return {{memory}, std::move(shape), block_size};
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
  require_apart(layers);
  if (order == LayerOrder::blocks_first) {
    return {std::move(layers), std::move(shape), layer_size};
  }
  std::vector<View> parts = split_evenly(layers, shape.parts);
  const std::size_t part_size = shape.part_size;
  return {std::move(parts), std::move(shape), part_size};
}

Region Layout::piece(std::size_t block, std::size_t offset) const {
  require_below(block, blocks_, "block");
  require_below(offset, block_size(), "byte of a block");
  const std::size_t inside = offset % piece_size_;
  return {place(), views_[offset / piece_size_].address() + block * piece_size_ + inside,
          piece_size_ - inside};
}

View Layout::part(std::size_t block, std::size_t layer, std::size_t part) const {
  require_below(block, blocks_, "block");
  require_below(layer, shape_.layers, "layer");
  require_below(part, shape_.parts, "part");
  const std::size_t offset = (layer * shape_.parts + part) * shape_.part_size;
  return views_[offset / piece_size_].subview(block * piece_size_ + offset % piece_size_,
                                              shape_.part_size);
}

View Layout::block(std::size_t block) const {
  require_below(block, blocks_, "block");
  if (!is_contiguous()) {
    throw Error(ErrorCode::invalid_argument, "each block of this layout is in " +
                                                 std::to_string(views_.size()) +
                                                 " pieces: ask for its parts, or copy it");
  }
  return views_.front().subview(block * piece_size_, piece_size_);
}

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  return out << layout.blocks() << (layout.is_contiguous() ? " contiguous" : " per-layer")
             << " blocks of " << format_size(layout.block_size()) << " on " << layout.place();
}

}  // namespace tenure
