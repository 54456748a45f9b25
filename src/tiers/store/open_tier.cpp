#include "tiers/store/open_tier.hpp"

#include "tenure/error.hpp"
#include "tenure/host.hpp"
#include "tiers/huge_pages.hpp"
#include "tiers/overlay_budget.hpp"

namespace tenure::store {

OpenTier::OpenTier(Tier::Factory factory, std::size_t position, std::size_t block_size)
    : factory_(std::move(factory)), position_(position) {
  if (factory_.backends) {
    backends_ = factory_.backends(block_size);
    name_ = backends_->name();
    budget_ = std::make_unique<TierBudget>(backends_->size());
  } else if (factory_.backend) {
    // A store with no block size also learns at once whether it can reach the tier.
    auto backend = factory_.backend(std::max<std::size_t>(block_size, 1));
    const TierBackend::Traits traits = backend->traits();
    name_ = traits.name;
    only_size_ = traits.capacity ? std::max<std::size_t>(block_size, 1) : 0;
    budget_ = std::make_unique<TierBudget>(traits.capacity.value_or(0) * only_size_);
    first_backend_ = block_size != 0 ? std::move(backend) : nullptr;
  } else {
    open_memory(block_size);
  }
}

void OpenTier::open_memory(std::size_t block_size) {
  if (factory_.layout) {
    claim_.admit(*factory_.layout);
    memory_ = factory_.layout;
    only_size_ = memory_->block_size();
    budget_ = std::make_unique<TierBudget>(memory_->blocks() * only_size_);
  } else {
    require_fit(std::max<std::size_t>(block_size, 1));
    claim_.admit(factory_.source->place(), factory_.size);
    memory_ = Layout::contiguous(with_huge_pages(factory_.source->allocate(factory_.size)),
                                 {.parts = 1, .part_size = factory_.size});
    budget_ = std::make_unique<OverlayBudget>(factory_.size);
  }
  const Place place = memory_->place();
  name_ = to_string(place);
  if (place.read_only()) {
    refuse("is read-only");
  }
  if (place.kind == Kind::disk || place.kind == Kind::object) {
    refuse("would leave memory without checksums; use a disk or S3 tier");
  }
  claim_.cover(*memory_);
}

void OpenTier::require_fit(std::size_t block_size) const {
  if (only_size_ != 0 && block_size != only_size_) {
    refuse("has blocks of " + std::to_string(only_size_) + " bytes, and cannot hold any of " +
           std::to_string(block_size));
  }
  if (factory_.source && factory_.size < block_size) {
    throw Error(ErrorCode::invalid_configuration,
                "a tier of " + format_size(factory_.size) + " on " + factory_.source->name() +
                    " has no room for a block of " + format_size(block_size));
  }
  if (const std::size_t blocks = factory_.size / block_size; memory_ && blocks >= no_slot) {
    refuse("would hold " + std::to_string(blocks) + " blocks; a tier holds from 1 to " +
           std::to_string(no_slot - 1));
  }
  if (backends_) {
    backends_->require_fit(block_size);
  }
}

void OpenTier::refuse(const std::string& reason) const {
  throw Error(ErrorCode::invalid_configuration, title() + " " + reason);
}

Layout OpenTier::layout_for(std::size_t block_size) const {
  require_fit(block_size);
  if (is_borrowed()) {
    return *memory_;
  }
  const std::size_t blocks = factory_.size / block_size;
  return Layout::contiguous(memory().subview(0, blocks * block_size),
                            {.parts = 1, .part_size = block_size});
}

std::shared_ptr<TierBackend> OpenTier::backend_for(std::size_t block_size) {
  require_fit(block_size);
  return backends_        ? backends_->open(block_size)
         : first_backend_ ? std::move(first_backend_)
                          : factory_.backend(block_size);
}

Tier::Factory buffer_for(std::size_t block_size) {
  const std::size_t blocks = std::clamp<std::size_t>(64 * MiB / block_size, 2, 1024);
  return {.source = host_source(), .size = std::min(block_size, unlimited / 2) * blocks};
}

}  // namespace tenure::store
