#include "tiers/layout_digest.hpp"

#include <algorithm>
#include <string>

#include "tenure/error.hpp"
#include "tiers/digest.hpp"

namespace tenure {
namespace {

// A dimension of 1 does not change where any byte lies.
std::vector<std::size_t> part_dimensions(const BlockShape& shape) {
  std::vector<std::size_t> dimensions = shape.part_shape;
  std::erase(dimensions, 1);
  return dimensions;
}

bool has_untyped_parts(const BlockShape& shape) {
  return (shape.dtype.empty() || shape.dtype == "uint8") && part_dimensions(shape).size() <= 1;
}

// "4 layers of 2 parts of float16[16, 8, 128]". This text is what is digested.
std::string description_of(const BlockShape& shape) {
  std::string text =
      std::to_string(shape.layers) + " layers of " + std::to_string(shape.parts) + " parts of ";
  if (has_untyped_parts(shape)) {
    return text + std::to_string(shape.part_size) + " bytes";
  }
  text += shape.dtype + "[";
  for (const std::size_t dimension : part_dimensions(shape)) {
    text += (text.back() == '[' ? "" : ", ") + std::to_string(dimension);
  }
  return text + "]";
}

}  // namespace

LayoutDigest layout_digest(std::span<const BlockShape> shapes) {
  const BlockShape* fullest = nullptr;
  for (const BlockShape& shape : shapes) {
    if (shape.layers == 1 && shape.parts == 1 && has_untyped_parts(shape)) {
      continue;
    }
    if (fullest != nullptr && (shape.layers != fullest->layers || shape.parts != fullest->parts ||
                               (!has_untyped_parts(shape) && !has_untyped_parts(*fullest) &&
                                description_of(shape) != description_of(*fullest)))) {
      throw Error(ErrorCode::invalid_configuration,
                  "the tiers of a store need one layout, and these have " +
                      description_of(*fullest) + ", and " + description_of(shape));
    }
    fullest = fullest == nullptr || has_untyped_parts(*fullest) ? &shape : fullest;
  }
  if (fullest == nullptr) {
    return any_layout;
  }
  return layout_digest(description_of(*fullest));
}

LayoutDigest layout_digest(std::string_view description) {
  Digest digest;
  digest.add(description);
  const Key bits = digest.value();
  const std::uint64_t folded = bits.low ^ bits.high;
  return std::max<LayoutDigest>(static_cast<LayoutDigest>(folded ^ folded >> 32), 1);
}

}  // namespace tenure
