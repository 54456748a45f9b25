// What one tier of a block store stands on. Nothing is allocated or opened until a store takes it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <variant>

#include "tenure/source.hpp"
#include "tenure/tiers/layout.hpp"

namespace tenure {

class OuterTier;

// Made by the functions whose names end in `_tier`.
class Tier {
 public:
  using OpenMemory = std::function<Layout(std::size_t block_size)>;
  using OpenOuter = std::function<std::shared_ptr<OuterTier>(std::size_t block_size)>;

  explicit Tier(OpenMemory open) : open_(std::move(open)) {}
  explicit Tier(OpenOuter open) : open_(std::move(open)) {}

 private:
  friend class Level;

  std::variant<OpenMemory, OpenOuter> open_;
};

// Holds exactly `size` / block size blocks, in one storage from the source.
TENURE_API Tier memory_tier(std::shared_ptr<Source> source, std::size_t size);

// On memory that the caller owns, and from now on writes only through drafts.
TENURE_API Tier memory_tier(Layout layout);

}  // namespace tenure
