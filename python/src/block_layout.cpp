// `tenure.Layout`: where blocks lie in an engine's tensors.
#include <algorithm>

#include "bindings.hpp"
#include "blocks.hpp"
#include "exchange.hpp"

namespace tenure::python {
namespace {

BlockShape to_block_shape(nb::handle layers, nb::handle parts, nb::handle part_size) {
  return {.layers = to_whole_number(layers, "the number of layers"),
          .parts = to_whole_number(parts, "the number of parts"),
          .part_size = to_size(part_size)};
}

LayoutObject contiguous_layout(nb::handle memory, const IndexArgument& layers,
                               const SizeArgument& part_size, const IndexArgument& parts) {
  LayoutTensors tensors;
  const TierMemory all = to_tier_memory(memory, tensors);
  BlockShape shape = to_block_shape(layers, parts, part_size);
  const std::size_t blocks = Layout::contiguous(all.bytes, shape).blocks();
  describe_part(shape, all.shape,
                {{"blocks", blocks}, {"layers", shape.layers}, {"parts", shape.parts}});
  return {Layout::contiguous(all.bytes, std::move(shape)), std::move(tensors)};
}

LayoutObject per_layer_layout(nb::handle memory, const IndexArgument& layers,
                              const SizeArgument& part_size, const IndexArgument& parts,
                              std::string_view order) {
  if (order != "parts_first" && order != "blocks_first") {
    refuse_argument("the order is 'parts_first' or 'blocks_first', not '" + std::string(order) +
                    "'");
  }
  LayoutTensors tensors;
  std::vector<View> views;
  std::vector<TensorShape> shapes;
  const bool is_list = nb::isinstance<nb::list>(memory) || nb::isinstance<nb::tuple>(memory);
  for (const nb::handle tensor : is_list ? nb::tuple(memory) : nb::make_tuple(memory)) {
    TierMemory layer = to_tier_memory(tensor, tensors);
    views.push_back(std::move(layer.bytes));
    shapes.push_back(std::move(layer.shape));
  }
  const LayerOrder layer_order =
      order == "parts_first" ? LayerOrder::parts_first : LayerOrder::blocks_first;
  BlockShape shape = to_block_shape(layers, parts, part_size);
  std::vector<Axis> axes{{"parts", shape.parts},
                         {"blocks", Layout::per_layer(views, shape, layer_order).blocks()}};
  if (layer_order == LayerOrder::blocks_first) {
    std::swap(axes[0], axes[1]);
  }
  if (views.size() != shape.layers) {
    axes.insert(axes.begin(), {"layers", shape.layers});
  }
  for (const TensorShape& tensor : shapes) {
    describe_part(shape, tensor, axes);
  }
  return {Layout::per_layer(std::move(views), std::move(shape), layer_order), std::move(tensors)};
}

StridedLayer to_strided_layer(nb::handle tensor, std::size_t block_dim, LayoutTensors& tensors) {
  StridedTensor layer = borrow_strided(tensor);
  if (block_dim >= layer.shape.size()) {
    refuse_argument("bad layout: block_dim is " + std::to_string(block_dim) +
                    ", and a tensor has " + std::to_string(layer.shape.size()) + " dimensions");
  }
  for (std::vector<std::size_t>* numbers : {&layer.shape, &layer.strides}) {
    std::rotate(numbers->begin(), numbers->begin() + block_dim, numbers->begin() + block_dim + 1);
  }
  return {.memory = tensors.add(layer.memory),
          .shape = std::move(layer.shape),
          .strides = std::move(layer.strides),
          .element_size = layer.element_size,
          .dtype = layer.type != nullptr ? layer.type->name : own_dtype_of(tensor)};
}

LayoutObject strided_layout(const TensorsArgument& list, const IndexArgument& block_dim) {
  if (has_attribute(list, "shape")) {
    throw nb::type_error("this takes a list with a tensor for each layer, not one tensor");
  }
  const std::size_t dimension = to_whole_number(block_dim, "block_dim");
  LayoutTensors tensors;
  std::vector<StridedLayer> layers;
  for (const nb::handle tensor : to_items(list, "tensors")) {
    layers.push_back(to_strided_layer(tensor, dimension, tensors));
  }
  return {Layout::strided(layers), std::move(tensors)};
}

ViewObject view_in_layout(const LayoutObject& layout, const View& bytes) {
  const auto memory = make_slow<Memory>(bytes, layout.lenders().first_stream());
  memory->lenders = layout.lenders();
  memory->stream_chosen = false;
  return ViewObject(memory);
}

ViewObject part_of_layout(const LayoutObject& self, const IndexArgument& block,
                          const IndexArgument& layer, const IndexArgument& part) {
  const View bytes = self.part(to_whole_number(block, "a block"), to_whole_number(layer, "a layer"),
                               to_whole_number(part, "a part"));
  return view_in_layout(self, bytes);
}

ViewObject block_of_layout(const LayoutObject& self, const IndexArgument& block) {
  return view_in_layout(self, self.block(to_whole_number(block, "a block")));
}

}  // namespace

View LayoutTensors::add(const ViewObject& borrowed) {
  lenders_.merge(lenders_of(borrowed));
  memories_.push_back(borrowed.memory());
  return lend(borrowed);
}

void LayoutTensors::require_unmoved() const {
  for (const std::shared_ptr<const Memory>& memory : memories_) {
    memory->require_unmoved();
  }
}

TierMemory to_tier_memory(nb::handle tensor, LayoutTensors& tensors) {
  const StorageObject borrowed = borrow_object(tensor, std::nullopt, {});
  const View bytes = tensors.add(borrowed);
  const bool is_ours = nb::isinstance<ViewObject>(tensor);
  return {is_ours ? lend(nb::cast<const ViewObject&>(tensor)) : bytes, shape_of(tensor, borrowed)};
}

void bind_block_layout(nb::module_& module) {
  using Self = const LayoutObject&;
  nb::class_<LayoutObject>(module, "Layout",
                           "Where the parts of each block lie in tensors, which it keeps alive.")
      .def_static("contiguous", contiguous_layout, "memory"_a, nb::kw_only(), "layers"_a,
                  "part_size"_a, "parts"_a = BlockShape().parts,
                  "One tensor of [block][layer][part].")
      .def_static("per_layer", per_layer_layout, "memory"_a, nb::kw_only(), "layers"_a,
                  "part_size"_a, "parts"_a = BlockShape().parts, "order"_a = "parts_first",
                  "A list with a tensor for each layer, or one tensor with all in a row.")
      .def_static("strided", strided_layout, "tensors"_a, nb::kw_only(), "block_dim"_a = 0,
                  "A tensor with any strides for each layer. One dimension counts the blocks.")
      .def("part", part_of_layout, "block"_a, "layer"_a, "part"_a, "K is part 0 and V is part 1.")
      .def("block", block_of_layout, "block"_a, "If each block is in one piece.")
      .def_prop_ro("blocks", &Layout::blocks)
      .def_prop_ro("layers", [](Self self) { return self.shape().layers; })
      .def_prop_ro("block_size", &Layout::block_size)
      .def_prop_ro("is_contiguous", &Layout::is_contiguous)
      .def_prop_ro("place", [](Self self) { return to_string(self.place()); })
      .def("__repr__",
           [](Self self) { return nb::str("<tenure.Layout {}>").format(printed(self)); });
}

}  // namespace tenure::python
