#include "tiers/store/tier_stack.hpp"

#include "base/arithmetic.hpp"
#include "base/invariant.hpp"
#include "tiers/layout_digest.hpp"

namespace tenure::store {

void require_tier(std::size_t number, std::size_t count) {
  if (number >= count) {
    throw Error(ErrorCode::out_of_bounds, "there is no tier " + std::to_string(number) +
                                              ": the store has " + std::to_string(count));
  }
}

TierStack::TierStack(const OpenTiers& tiers, std::shared_ptr<OpenTier> buffer, StoreOptions options)
    : options_(options), configured_(tiers.size()) {
  std::vector<BlockShape> shapes;
  for (const auto& tier : tiers) {
    if (const TierState& added = add(tier, options); added.in_memory()) {
      shapes.push_back(added.layout->shape());
    }
  }
  layout_ = layout_digest(shapes);
  if (in_memory_.empty()) {
    if (!buffer) {
      buffer = std::make_shared<OpenTier>(buffer_for(options.block_size), configured_, 0);
    }
    options.eviction = Eviction::lru;  // blocks only pass through the buffer
    add(std::move(buffer), options);
  }
  for (TierState* tier : configured()) {
    tier->may_lag = !tier->in_memory() && configured_ > 1 && shared_.size() != configured_;
  }
  // A disk that stalls keeps the slots of its batches, which must not be all of a tier in memory.
  for (TierState* disk : local_) {
    std::size_t limit = disk->traits.write_batch;
    for (const TierState* tier : in_memory_) {
      const std::size_t reading = disk->batch_limit * disk->traits.readers;
      limit = std::min(limit, saturating_subtract(tier->table.capacity(), reading) / 2);
    }
    disk->write_limit = std::max(limit, disk->batch_limit);
  }
}

TierState& TierStack::add(std::shared_ptr<OpenTier> tier, const StoreOptions& options) {
  owned_.push_back(std::make_unique<TierState>(std::move(tier), all_.size(), options));
  TierState* const added = all_.emplace_back(owned_.back().get());
  (added->in_memory() ? in_memory_ : added->shared ? shared_ : local_).push_back(added);
  return *added;
}

TierState& TierStack::at(std::size_t number) const {
  require_tier(number, configured_);
  return *all_[number];
}

TierState& TierStack::lending_tier(std::optional<std::size_t> number) const {
  TierState& first = *in_memory_.front();
  if (!number) {
    return first;
  }
  TierState& tier = at(*number);
  if (!tier.in_memory() && !is_buffer(first)) {
    throw Error(ErrorCode::invalid_argument,
                tier.title() + " is not in memory, so it has no addresses to lend");
  }
  return tier.in_memory() ? tier : first;
}

TierState* TierStack::shared_holder(const BlockId& id, TierSet avoided) const noexcept {
  const auto found = std::ranges::find_if(shared_, [&](const TierState* tier) {
    return !avoided[tier->number] && tier->known_blocks.contains(id);
  });
  return found != shared_.end() ? *found : nullptr;
}

TierState* TierStack::source_of(const BlockId& id, const TierState& to,
                                TierSet avoided) const noexcept {
  const auto distance = [](const TierState& tier) {
    return !tier.in_memory() ? 2 : tier.layout->place().host_accessible() ? 0 : 1;
  };
  TierState* best = nullptr;
  for (TierState* tier : to.is_local() ? in_memory_ : all_) {
    if (!avoided[tier->number] && tier->has(id) &&
        (best == nullptr || distance(*tier) < distance(*best))) {
      best = tier;
    }
  }
  return best == nullptr && to.in_memory() ? shared_holder(id, avoided) : best;
}

bool TierStack::has_reliable_copy(const BlockId& id) const noexcept {
  return std::ranges::any_of(all_, [&](const TierState* tier) {
    const Slot slot = tier->table.find(id);
    return slot != no_slot && is_reliable(*tier, slot) && (!is_buffer(*tier) || !shared_.empty());
  });
}

bool TierStack::has_other_layout(const BlockId& id, LayoutDigest layout) const noexcept {
  return layout != any_layout && std::ranges::any_of(all_, [&](const TierState* tier) {
           const Slot slot = tier->table.find(id);
           return slot != no_slot && !layouts_match(tier->table.layout(slot), layout);
         });
}

void TierStack::refresh(const BlockId& id, const std::optional<Key>& parent) noexcept {
  for (TierState* tier : all_) {
    if (const Slot slot = tier->table.find(id); slot != no_slot) {
      tier->table.refresh(slot);
      if (parent) {
        tier->table.link(slot, *parent);
      }
    }
  }
}

void TierStack::check() const {
  for (const TierState* tier : all_) {
    tier->table.check();
    tier->budget().check();
    for (const JobQueue* queue : {&tier->writes, &tier->loads}) {
      const auto counted = std::ranges::count_if(queue->waiting, &Job::counted);
      invariant(static_cast<std::size_t>(counted) == queue->counted, "a queue knows its length");
      invariant(queue->counted <= options_.queue, "a queue is bounded");
    }
  }
}

}  // namespace tenure::store
