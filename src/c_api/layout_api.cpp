#include <cstddef>
#include <cstring>

#include "c_api/tiers_handles.hpp"

using namespace tenure;
using namespace tenure::c_api;

namespace {

Layout layout_from(const tenure_layout_options& options) {
  BlockShape shape{options.layers, options.parts, options.part_size};
  if (options.part_dimensions != 0) {
    shape.part_shape.assign(required(options.part_shape, "the shape of a part"),
                            options.part_shape + options.part_dimensions);
  }
  shape.dtype = options.dtype != nullptr ? options.dtype : "";
  std::vector<View> views;
  views.reserve(options.tensor_count);
  for (void* tensor :
       std::span(required(options.tensors, "the list of tensors"), options.tensor_count)) {
    views.emplace_back(callers_region(tensor, options.tensor_size, options.place));
  }
  switch (options.arrangement) {
    case TENURE_CONTIGUOUS:
      if (views.size() != 1) {
        throw Error(ErrorCode::invalid_argument,
                    "a contiguous layout has one tensor, not " + std::to_string(views.size()));
      }
      return Layout::contiguous(views.front(), shape);
    case TENURE_PARTS_FIRST:
      return Layout::per_layer(std::move(views), shape, LayerOrder::parts_first);
    case TENURE_BLOCKS_FIRST:
      return Layout::per_layer(std::move(views), shape, LayerOrder::blocks_first);
    default:
      throw Error(ErrorCode::invalid_argument,
                  "there is no arrangement " + std::to_string(options.arrangement));
  }
}

StridedLayer layer_from(const tenure_strided_layer& layer, const char* place) {
  const auto shape = list_of(layer.shape, layer.dimensions, "the shape of a layer");
  const auto strides = list_of(layer.strides, layer.dimensions, "the list of strides");
  return {.memory = callers_region(layer.data, layer.size, place),
          .shape = {shape.begin(), shape.end()},
          .strides = {strides.begin(), strides.end()},
          .element_size = layer.element_size,
          .dtype = layer.dtype != nullptr ? layer.dtype : ""};
}

}  // namespace

tenure_layout* tenure_layout_open(const tenure_layout_options* options, size_t options_size) {
  return pointer_from([&] {
    require_size("tenure_layout_options", options_size,
                 offsetof(tenure_layout_options, part_shape));
    const std::string_view bytes(reinterpret_cast<const char*>(required(options, "the options")),
                                 options_size);
    if (bytes.find_first_not_of('\0', sizeof *options) != std::string_view::npos) {
      throw Error(
          ErrorCode::invalid_argument,
          std::string("the layout has an option that is newer than Tenure ") + tenure_version());
    }
    tenure_layout_options known{};  // an older program's struct ends sooner
    std::memcpy(&known, options, std::min(options_size, sizeof known));
    return new tenure_layout{layout_from(known)};
  });
}

tenure_layout* tenure_layout_open_strided(const tenure_strided_layer* layers, size_t count,
                                          const char* place) {
  return pointer_from([&] {
    std::vector<StridedLayer> all;
    for (const tenure_strided_layer& layer : list_of(layers, count, "the list of layers")) {
      all.push_back(layer_from(layer, place));
    }
    return new tenure_layout{Layout::strided(all)};
  });
}

int64_t tenure_layout_blocks(const tenure_layout* layout) {
  return count_from([&] { return layout_of(layout).blocks(); });
}

int64_t tenure_layout_block_size(const tenure_layout* layout) {
  return count_from([&] { return layout_of(layout).block_size(); });
}

void* tenure_layout_part(const tenure_layout* layout, size_t block, size_t layer, size_t part) {
  return pointer_from([&] { return layout_of(layout).part(block, layer, part).pointer(); });
}

void tenure_layout_close(tenure_layout* layout) {
  delete layout;
}
