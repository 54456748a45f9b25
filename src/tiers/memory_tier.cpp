#include "tenure/error.hpp"
#include "tiers/tier_factory.hpp"

namespace tenure {

Tier memory_tier(std::shared_ptr<Source> source, std::size_t size) {
  if (!source) {
    throw Error(ErrorCode::invalid_argument, "a tier needs a source");
  }
  return make_tier({.source = std::move(source), .size = size});
}

Tier memory_tier(Layout layout) {
  if (layout.is_strided()) {
    throw Error(ErrorCode::invalid_configuration,
                "a strided layout cannot be a tier: save from it, and load into it");
  }
  return make_tier({.layout = std::move(layout)});
}

}  // namespace tenure
