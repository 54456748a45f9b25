#include "tiers/layout_strided.hpp"

#include <algorithm>
#include <string>

#include "tiers/layout_digest.hpp"

namespace tenure {
namespace {

// No engine's cache comes near it. It bounds the memory that a tensor with gaps between its
// elements would take to describe.
constexpr std::size_t most_runs = std::size_t{1} << 20;

struct Dimension {
  std::size_t size = 0;
  std::size_t stride = 0;
  std::size_t position = 0;  // in the tensor's shape, among those that count
};

void check_layer(const StridedLayer& layer, const StridedLayer& first, const std::string& name) {
  if (layer.shape.empty() || layer.shape.size() != layer.strides.size()) {
    refuse_layout(name + " needs a dimension of blocks, and a stride for each dimension");
  }
  if (layer.element_size == 0 || std::ranges::count(layer.shape, std::size_t{0}) != 0) {
    refuse_layout(name + " is empty");
  }
  if (layer.shape.front() != first.shape.front()) {
    refuse_layout(name + " has " + std::to_string(layer.shape.front()) +
                  " blocks, and layer 0 has " + std::to_string(first.shape.front()));
  }
  if (layer.memory.place() != first.memory.place()) {
    refuse_layout(name + " is on " + to_string(layer.memory.place()) + ", and layer 0 is on " +
                  to_string(first.memory.place()));
  }
  std::size_t extent = layer.element_size;
  bool overflows = false;
  for (std::size_t i = 0; i < layer.shape.size(); ++i) {
    if (layer.shape[i] > 1 && layer.strides[i] == 0) {
      refuse_layout(name + " is broadcast: its dimension " + std::to_string(i) +
                    " has a stride of 0");
    }
    std::size_t reach = 0;
    overflows = overflows || __builtin_mul_overflow(layer.shape[i] - 1, layer.strides[i], &reach) ||
                __builtin_add_overflow(extent, reach, &extent);
  }
  if (overflows || extent > layer.memory.size()) {
    refuse_layout("the shape and strides of " + name + " reach beyond its " +
                  to_string(layer.memory.region()));
  }
}

// Those within a block, the outermost in memory first. A dimension of 1 places no byte, and its
// stride can be anything.
std::vector<Dimension> dimensions_in_memory(const StridedLayer& layer) {
  std::vector<Dimension> dimensions;
  for (std::size_t i = 1; i < layer.shape.size(); ++i) {
    if (layer.shape[i] != 1) {
      dimensions.push_back({layer.shape[i], layer.strides[i], dimensions.size()});
    }
  }
  std::ranges::sort(dimensions, std::greater(), &Dimension::stride);
  return dimensions;
}

// "bfloat16/2[1:16, 0:8, 2:256]". This text is what is digested, so it never changes.
std::string describe_layer(const StridedLayer& layer, std::span<const Dimension> dimensions) {
  std::string text = layer.dtype + "/" + std::to_string(layer.element_size) + "[";
  for (const Dimension& dimension : dimensions) {
    text += (text.back() == '[' ? "" : ", ") + std::to_string(dimension.position) + ":" +
            std::to_string(dimension.size);
  }
  return text + "]";
}

// Adds `run` at each index of the dimensions, and joins those that follow one another in memory.
void add_runs(std::vector<BlockRun>& runs, BlockRun run, std::span<const Dimension> dimensions) {
  if (!dimensions.empty()) {
    for (std::size_t i = 0; i < dimensions.front().size; ++i) {
      add_runs(runs, run, dimensions.subspan(1));
      run.address += dimensions.front().stride;
    }
  } else if (runs.empty()) {
    runs.push_back(run);
  } else if (BlockRun& last = runs.back();
             last.stride == run.stride && last.address + last.size == run.address) {
    last.size += run.size;
  } else if (runs.size() < most_runs) {
    run.offset = last.offset + last.size;
    runs.push_back(run);
  } else {
    refuse_layout("each block is in more than " + std::to_string(most_runs) + " pieces");
  }
}

}  // namespace

BlockMap map_of_strided(std::span<const StridedLayer> layers) {
  if (layers.empty()) {
    refuse_layout("it has no layers");
  }
  std::vector<BlockRun> runs;
  std::vector<std::size_t> layer_ends;
  std::string description = "strided";
  for (const StridedLayer& layer : layers) {
    check_layer(layer, layers.front(), "layer " + std::to_string(layer_ends.size()));
    std::vector<Dimension> dimensions = dimensions_in_memory(layer);
    description += " " + describe_layer(layer, dimensions);
    BlockRun run{layer.memory.address(), layer.element_size, layer.strides.front()};
    for (; !dimensions.empty() && dimensions.back().stride == run.size; dimensions.pop_back()) {
      run.size *= dimensions.back().size;
    }
    add_runs(runs, run, dimensions);
    layer_ends.push_back(runs.back().offset + runs.back().size);
  }
  return {std::move(runs), std::move(layer_ends), layout_digest(description)};
}

}  // namespace tenure
