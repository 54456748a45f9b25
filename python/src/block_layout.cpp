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

Layout contiguous_layout(nb::handle memory, const IndexArgument& layers,
                         const SizeArgument& part_size, const IndexArgument& parts) {
  return Layout::contiguous(to_tier_memory(memory), to_block_shape(layers, parts, part_size));
}

Layout per_layer_layout(nb::handle memory, const IndexArgument& layers,
                        const SizeArgument& part_size, const IndexArgument& parts,
                        std::string_view order) {
  if (order != "parts_first" && order != "blocks_first") {
    refuse_argument("the order is 'parts_first' or 'blocks_first', not '" + std::string(order) +
                    "'");
  }
  std::vector<View> views;
  if (nb::isinstance<nb::list>(memory) || nb::isinstance<nb::tuple>(memory)) {
    for (const nb::handle layer : nb::tuple(memory)) {
      views.push_back(to_tier_memory(layer));
    }
  } else {
    views.push_back(to_tier_memory(memory));
  }
  return Layout::per_layer(
      std::move(views), to_block_shape(layers, parts, part_size),
      order == "parts_first" ? LayerOrder::parts_first : LayerOrder::blocks_first);
}

ViewObject part_of_layout(const Layout& self, const IndexArgument& block,
                          const IndexArgument& layer, const IndexArgument& part) {
  const View bytes = self.part(to_whole_number(block, "a block"), to_whole_number(layer, "a layer"),
                               to_whole_number(part, "a part"));
  return ViewObject(make_slow<Memory>(bytes, OwnedStream{}));
}

ViewObject block_of_layout(const Layout& self, const IndexArgument& block) {
  return ViewObject(
      make_slow<Memory>(self.block(to_whole_number(block, "a block")), OwnedStream{}));
}

}  // namespace

View to_tier_memory(nb::handle tensor) {
  return lend(borrow_object(tensor, std::nullopt, {}));
}

void bind_block_layout(nb::module_& module) {
  using Self = const Layout&;
  nb::class_<Layout>(module, "Layout",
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
