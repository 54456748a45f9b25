// `tenure.Layout`: where blocks lie in an engine's tensors.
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
  Lenders lenders;
  const TierMemory all = to_tier_memory(memory, lenders);
  BlockShape shape = to_block_shape(layers, parts, part_size);
  const std::size_t blocks = Layout::contiguous(all.bytes, shape).blocks();
  describe_part(shape, all.shape,
                {{"blocks", blocks}, {"layers", shape.layers}, {"parts", shape.parts}});
  return {Layout::contiguous(all.bytes, std::move(shape)), lenders};
}

LayoutObject per_layer_layout(nb::handle memory, const IndexArgument& layers,
                              const SizeArgument& part_size, const IndexArgument& parts,
                              std::string_view order) {
  if (order != "parts_first" && order != "blocks_first") {
    refuse_argument("the order is 'parts_first' or 'blocks_first', not '" + std::string(order) +
                    "'");
  }
  Lenders lenders;
  std::vector<View> views;
  std::vector<TensorShape> tensors;
  const bool is_list = nb::isinstance<nb::list>(memory) || nb::isinstance<nb::tuple>(memory);
  for (const nb::handle tensor : is_list ? nb::tuple(memory) : nb::make_tuple(memory)) {
    TierMemory layer = to_tier_memory(tensor, lenders);
    views.push_back(std::move(layer.bytes));
    tensors.push_back(std::move(layer.shape));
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
  for (const TensorShape& tensor : tensors) {
    describe_part(shape, tensor, axes);
  }
  return {Layout::per_layer(std::move(views), std::move(shape), layer_order), lenders};
}

ViewObject view_in_layout(const LayoutObject& layout, const View& bytes) {
  const auto memory = make_slow<Memory>(bytes, layout.lenders.first_stream());
  memory->lenders = layout.lenders;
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

TierMemory to_tier_memory(nb::handle tensor, Lenders& lenders) {
  const StorageObject borrowed = borrow_object(tensor, std::nullopt, {});
  lenders.merge(lenders_of(borrowed));
  const bool is_ours = nb::isinstance<ViewObject>(tensor);
  return {lend(is_ours ? nb::cast<const ViewObject&>(tensor) : borrowed),
          shape_of(tensor, borrowed)};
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
      .def("part", part_of_layout, "block"_a, "layer"_a, "part"_a, "K is part 0 and V is part 1.")
      .def("block", block_of_layout, "block"_a, "If each block is in one piece.")
      .def_prop_ro("blocks", &Layout::blocks)
      .def_prop_ro("block_size", &Layout::block_size)
      .def_prop_ro("is_contiguous", &Layout::is_contiguous)
      .def_prop_ro("place", [](Self self) { return to_string(self.place()); })
      .def("__repr__",
           [](Self self) { return nb::str("<tenure.Layout {}>").format(printed(self)); });
}

}  // namespace tenure::python
