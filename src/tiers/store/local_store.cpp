#include "tiers/store/local_store.hpp"

#include "tenure/interrupt.hpp"
#include "tiers/store/store_state.hpp"
#include "tiers/tier_factory.hpp"

namespace tenure {

LocalStore::LocalStore(const std::vector<Tier>& tiers, StoreOptions options,
                       const std::shared_ptr<Source>& lending_source)
    : tiers_(tiers), options_(options) {
  if (lending_source) {
    while (lending_ < tiers.size() && !tiers[lending_].factory().memory) {
      ++lending_;
    }
    if (lending_ == tiers.size()) {
      tiers_.push_back(memory_tier(lending_source, 256 * MiB));
    }
    memory_ = View(lending_source->allocate(tiers_[lending_].factory().size));
  }
  if (options.block_size != 0) {
    sized(options.block_size);
  }
}

LocalStore::~LocalStore() {
  const InterruptScope none;
  close_and_warn();
}

View LocalStore::lending_memory() const {
  return memory_.value();
}

std::shared_ptr<StoreState> LocalStore::sized(std::size_t block_size) {
  const std::lock_guard lock(mutex_);
  if (!sizes_.contains(block_size)) {
    StoreOptions options = options_;
    options.block_size = block_size;
    std::vector<Tier> tiers = tiers_;
    if (memory_) {
      tiers[lending_] = memory_tier(
          Layout::contiguous(memory_->subview(0, memory_->size() / block_size * block_size),
                             {.parts = 1, .part_size = block_size}));
    }
    auto state = std::make_shared<StoreState>(tiers, options);
    state->lifecycle.open(state);
    sizes_[block_size] = state;
  }
  return sizes_[block_size];
}

std::vector<std::shared_ptr<StoreState>> LocalStore::all() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<StoreState>> states;
  for (const auto& [size, state] : sizes_) {
    states.push_back(state);
  }
  return states;
}

std::shared_ptr<StoreState> LocalStore::finding(std::size_t block_size, Key space,
                                                std::span<const Key> keys) {
  if (block_size != 0) {
    return sized(block_size);
  }
  for (const auto& state : all()) {
    if (state->peek({.space = space, .keys = keys.first(keys.empty() ? 0 : 1)}) != 0) {
      return state;
    }
  }
  return nullptr;
}

HeldSlots LocalStore::reserve(const Blocks& blocks) {
  return sized(blocks.block_size)->reserve(blocks);
}

void LocalStore::commit(HeldSlots drafts, const Blocks& blocks) {
  sized(blocks.block_size)->commit(drafts, blocks);
}

HeldSlots LocalStore::acquire(const Blocks& blocks) {
  return sized(blocks.block_size)->acquire(blocks);
}

void LocalStore::require_block_size(std::size_t block_size) {
  sized(block_size);
}

std::size_t LocalStore::lookup(const Blocks& blocks, bool is_use) {
  const auto state = finding(blocks.block_size, blocks.space, blocks.keys);
  return !state ? 0 : is_use ? state->count_hits(blocks) : state->peek(blocks);
}

std::vector<bool> LocalStore::contains(const Blocks& blocks) {
  const auto state = finding(blocks.block_size, blocks.space, blocks.keys);
  return state ? state->contains(blocks) : std::vector<bool>(blocks.keys.size());
}

std::size_t LocalStore::prefetch(const Blocks& blocks, std::optional<std::size_t> tier) {
  const auto state = finding(blocks.block_size, blocks.space, blocks.keys);
  return state ? state->prefetch(blocks, tier) : 0;
}

BlockStatus LocalStore::put(const BlockId& id, const View& bytes, const PutOptions& options) {
  return sized(bytes.size())->put(id, bytes, options);
}

Draft LocalStore::draft(std::size_t block_size, const LeaseOptions& options) {
  return sized(block_size)->draft(options);
}

Lease LocalStore::publish(Draft&& draft, const BlockId& id, std::optional<Key> parent) {
  if (!draft) {
    throw Error(ErrorCode::invalid_argument, "the draft is empty, or another store's");
  }
  return sized(draft.layout().block_size())->publish(draft, id, parent);
}

Lease LocalStore::lease(std::size_t block_size, const BlockId& id, const LeaseOptions& options) {
  const auto state = finding(block_size, id.space, {&id.key, 1});
  return state ? state->lease(id, options) : Lease();
}

bool LocalStore::erase(std::size_t block_size, const BlockId& id) {
  const auto state = finding(block_size, id.space, {&id.key, 1});
  return state && state->erase(id);
}

bool LocalStore::holds(std::size_t block_size, const BlockId& id, std::size_t tier) {
  const auto state = finding(block_size, id.space, {&id.key, 1});
  return state && state->has(id, tier);
}

std::vector<TierStats> LocalStore::stats(std::size_t block_size) {
  const auto states = block_size != 0 ? std::vector{sized(block_size)} : all();
  return states.empty() ? std::vector<TierStats>(tiers_.size()) : states.front()->stats();
}

std::size_t LocalStore::clear(Key /*space*/) {
  throw Error(ErrorCode::operation_failed, "a namespace cannot be cleared yet");
}

std::unique_ptr<BlockEvents> LocalStore::subscribe() {
  throw Error(ErrorCode::operation_failed, "there are no events yet");
}

void LocalStore::flush() {
  for (const auto& state : all()) {
    state->flush();
  }
}

void LocalStore::close() {
  for (const auto& state : all()) {
    state->lifecycle.close();
  }
}

void LocalStore::close_and_warn() noexcept {
  for (const auto& [size, state] : sizes_) {
    state->lifecycle.close_and_warn();
  }
}

void LocalStore::check() {
  for (const auto& state : all()) {
    state->check();
  }
}

}  // namespace tenure
