// What one tier of a block store stands on. Nothing is allocated or opened until a store takes it.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "tenure/source.hpp"
#include "tenure/tiers/layout.hpp"

namespace tenure {

// Made by the functions whose names end in `_tier`.
class Tier {
 public:
  struct Factory;

  explicit Tier(std::shared_ptr<const Factory> factory) noexcept : factory_(std::move(factory)) {}

  // There is no move, which would leave a tier with nothing to open.
  Tier(const Tier&) = default;
  Tier& operator=(const Tier&) = default;

  // For the library, which alone knows the type.
  const Factory& factory() const noexcept { return *factory_; }

 private:
  std::shared_ptr<const Factory> factory_;
};

// One storage from the source, which all block sizes share. Of one size it holds exactly `size` /
// block size blocks. Opening it throws `OutOfMemory` if the tiers of this process would need more
// host memory than it may use.
TENURE_API Tier memory_tier(std::shared_ptr<Source> source, std::size_t size);

// On memory that the caller owns, and from now on writes only through drafts. It serves one
// store at a time, until that is closed and its leases and drafts are released.
TENURE_API Tier memory_tier(Layout layout);

}  // namespace tenure
