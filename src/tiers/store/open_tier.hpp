// What all block sizes of a store share of one tier: its memory or its folder, and its budget.
//
// The store's mutex protects the budget and the count of lent bytes. The rest is used by one thread
// at a time, as a size opens.
#pragma once

#include <string>

#include "tiers/memory_claim.hpp"
#include "tiers/tier_budget.hpp"
#include "tiers/tier_factory.hpp"

namespace tenure::store {

class OpenTier {
 public:
  // `block_size` is the store's own, and may be 0.
  OpenTier(Tier::Factory factory, std::size_t position, std::size_t block_size);

  const std::string& name() const noexcept { return name_; }
  std::string title() const { return "tier " + std::to_string(position_) + " (" + name_ + ")"; }
  std::size_t position() const noexcept { return position_; }
  bool in_memory() const noexcept { return memory_.has_value(); }
  bool is_borrowed() const noexcept { return factory_.layout.has_value(); }
  bool is_shared() const noexcept { return budget_->size() == 0; }
  bool has_bytes() const noexcept { return !memory_ || memory_->place().has_bytes(); }

  // The one size that it serves, or 0 for any.
  std::size_t only_size() const noexcept { return only_size_; }

  const View& memory() const { return memory_->views().front(); }
  TierBudget& budget() const noexcept { return *budget_; }
  BackendSet* backends() const noexcept { return backends_.get(); }  // if it is an open folder

  // These throw `invalid_configuration` if the tier cannot hold such blocks. The second is for a
  // tier in memory, and the third for the others.
  void require_fit(std::size_t block_size) const;
  Layout layout_for(std::size_t block_size) const;
  std::shared_ptr<TierBackend> backend_for(std::size_t block_size);

  // A disk that stalls keeps the slots that it was lent. Each size limits its own batches, and this
  // limits those of several sizes together.
  bool try_lend_to_backend(std::size_t bytes) noexcept {
    const bool fits = !budget_->is_shared() || lent_bytes_ + bytes <= budget_->size() / 4;
    lent_bytes_ += fits ? bytes : 0;
    return fits;
  }
  void take_back_from_backend(std::size_t bytes) noexcept { lent_bytes_ -= bytes; }

  const Tier::Factory& factory() const noexcept { return factory_; }

  // An external tier is free once the backends of all sizes have closed too.
  void close() noexcept {
    backends_.reset();
    factory_.backend = nullptr;
  }

 private:
  void open_memory(std::size_t block_size);
  [[noreturn]] void refuse(const std::string& reason) const;

  Tier::Factory factory_;
  std::size_t position_;
  std::string name_;
  std::size_t only_size_ = 0;
  MemoryClaim claim_;
  std::optional<Layout> memory_;  // the caller's layout, or the whole allocation as one block
  std::unique_ptr<BackendSet> backends_;
  std::shared_ptr<TierBackend> first_backend_;  // until the store's own size takes it
  std::unique_ptr<TierBudget> budget_;
  std::size_t lent_bytes_ = 0;
};

using OpenTiers = std::vector<std::shared_ptr<OpenTier>>;

// A buffer in host memory, to lend from where no tier is in memory.
Tier::Factory buffer_for(std::size_t block_size);

}  // namespace tenure::store
