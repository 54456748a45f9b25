// What the shape of an engine's tensor says of the blocks in it.
#include <algorithm>
#include <functional>
#include <numeric>

#include "bindings.hpp"
#include "blocks.hpp"

namespace tenure::python {
namespace {

std::size_t product_of(std::span<const std::size_t> numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), std::size_t{1}, std::multiplies());
}

std::string shape_text(std::span<const std::size_t> dimensions) {
  std::string text = "[";
  for (const std::size_t dimension : dimensions) {
    text += (text.size() == 1 ? "" : ", ") + std::to_string(dimension);
  }
  return text + "]";
}

}  // namespace

std::string own_dtype_of(nb::handle tensor) {
  if (!has_attribute(tensor, "dtype")) {
    return {};
  }
  const nb::object type = attribute_of(tensor, "dtype");
  const auto name = nb::cast<std::string>(result_of([&] { return PyObject_Str(type.ptr()); }));
  return name.substr(name.starts_with("torch.") ? 6 : 0);
}

// A type that Tenure has no name for is borrowed as plain bytes, so then the tensor itself is
// asked.
TensorShape shape_of(nb::handle tensor, const ViewObject& borrowed) {
  const ArrayLayout& layout = borrowed.layout();
  TensorShape shape{layout.type->name, {layout.shape.begin(), layout.shape.end()}, borrowed.size()};
  std::vector<std::size_t> dimensions;
  if (shape.dtype == "uint8" && shape.dimensions.size() == 1 && has_attribute(tensor, "dtype") &&
      has_attribute(tensor, "shape") && nb::try_cast(attribute_of(tensor, "shape"), dimensions) &&
      product_of(dimensions) != 0 && shape.size % product_of(dimensions) == 0) {
    shape.dtype = own_dtype_of(tensor);
    shape.dimensions = std::move(dimensions);
  }
  return shape;
}

// The tensor may join dimensions of the order, as one of [tokens][heads][width] joins blocks and
// their tokens. But outside a part it has no dimension that the order lacks.
void describe_part(BlockShape& block, const TensorShape& tensor, const std::vector<Axis>& order) {
  std::vector<std::size_t> outer = tensor.dimensions;
  std::vector<std::size_t> part;
  const std::size_t element_size = tensor.size / product_of(outer);
  bool fits = block.part_size % element_size == 0;
  for (std::size_t rest = block.part_size / element_size; fits && rest > 1;) {
    const std::size_t taken = std::min(rest, outer.back());
    fits = rest % taken == 0 && outer.back() % taken == 0;
    part.insert(part.begin(), taken);
    rest /= taken;
    outer.back() /= taken;
    if (outer.back() == 1) {
      outer.pop_back();
    }
  }
  std::vector<std::size_t> steps{1};
  std::string expected = "[part of " + std::to_string(block.part_size) + " bytes]";
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    steps.push_back(steps.back() * axis->length);
    expected.insert(0, "[" + std::to_string(axis->length) + " " + axis->name + "]");
  }
  for (; fits && !outer.empty(); outer.erase(outer.begin())) {
    fits = std::find(steps.begin(), steps.end(), product_of(outer)) != steps.end();
  }
  if (!fits) {
    refuse_argument("bad layout: a tensor of " + tensor.dtype + shape_text(tensor.dimensions) +
                    " is not " + expected + "; check layers, parts, part_size and the order");
  }
  std::erase(part, 1);
  if (!block.dtype.empty() && (block.dtype != tensor.dtype || block.part_shape != part)) {
    refuse_argument("bad layout: the layers differ, with parts of " + block.dtype +
                    shape_text(block.part_shape) + " and of " + tensor.dtype + shape_text(part));
  }
  block.dtype = tensor.dtype;
  block.part_shape = std::move(part);
}

}  // namespace tenure::python
