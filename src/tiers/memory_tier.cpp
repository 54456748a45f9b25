#include "tenure/error.hpp"
#include "tiers/huge_pages.hpp"
#include "tiers/tier_factory.hpp"

namespace tenure {

Tier memory_tier(std::shared_ptr<Source> source, std::size_t size) {
  if (!source) {
    throw Error(ErrorCode::invalid_argument, "a tier needs a source");
  }
  return make_tier(
      {.memory =
           [source = std::move(source), size](std::size_t block_size, MemoryClaim& claim) {
             if (size < block_size) {
               throw Error(ErrorCode::invalid_configuration,
                           "a tier of " + format_size(size) + " on " + source->name() +
                               " has no room for a block of " + format_size(block_size));
             }
             const std::size_t used = size / block_size * block_size;
             claim.admit(source->place(), used);
             return Layout::contiguous(with_huge_pages(source->allocate(used)),
                                       {.parts = 1, .part_size = block_size});
           },
       .size = size});
}

Tier memory_tier(Layout layout) {
  if (layout.is_strided()) {
    throw Error(ErrorCode::invalid_configuration,
                "a strided layout cannot be a tier: save from it, and load into it");
  }
  auto open = [layout = std::move(layout)](std::size_t, MemoryClaim& claim) {
    claim.admit(layout);
    return layout;
  };
  return make_tier({.memory = std::move(open), .is_borrowed = true});
}

}  // namespace tenure
