#include "tiers/store/local_store.hpp"

#include "tenure/interrupt.hpp"
#include "tiers/store/block_sizes.hpp"

namespace tenure {
namespace {

using Pin = store::BlockSizes::Pin;

// One size's failure does not keep the others from their turn. Throws the first.
template <typename Action>
void for_each_size(const std::vector<Pin>& sizes, const Action& action) {
  std::exception_ptr failure;
  for (const Pin& size : sizes) {
    try {
      action(*size);
    } catch (const Interrupted&) {
      throw;
    } catch (...) {
      failure = failure ? failure : std::current_exception();
    }
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace

LocalStore::LocalStore(const std::vector<Tier>& tiers, StoreOptions options,
                       const std::shared_ptr<Source>& lending_source)
    : sizes_(std::make_unique<store::BlockSizes>(tiers, options, lending_source)) {}

LocalStore::~LocalStore() {
  const InterruptScope none;
  close_and_warn();
}

View LocalStore::lending_memory() const {
  return sizes_->lending_memory();
}

inline Pin LocalStore::size_for(std::size_t block_size, const Key& space,
                                std::span<const Key> keys) {
  return block_size != 0 ? sizes_->open(block_size) : size_with(space, keys);
}

// The shared tiers are asked only if no other has the first key in any size. For a miss it gives
// any size, which then counts that; or none, if none is open.
Pin LocalStore::size_with(Key space, std::span<const Key> keys) {
  const std::vector<Pin> sizes = sizes_->in_use();
  if (sizes.empty()) {
    sizes_->require_open();
    return nullptr;
  }
  const Blocks first{.space = space, .keys = keys.first(keys.empty() ? 0 : 1)};
  auto found = sizes.end();
  if (sizes.size() > 1 && !first.keys.empty()) {
    found = std::ranges::find_if(sizes,
                                 [&](const Pin& one) -> bool { return one->contains(first)[0]; });
    if (found == sizes.end()) {
      found = std::ranges::find_if(sizes, [&](const Pin& one) { return one->peek(first) != 0; });
    }
  }
  return found != sizes.end() ? *found : sizes.front();
}

std::vector<Pin> LocalStore::sizes_meant_by(std::size_t block_size) {
  return block_size != 0 ? std::vector{sizes_->open(block_size)} : sizes_->in_use();
}

HeldSlots LocalStore::reserve(const Blocks& blocks) {
  return sizes_->open(blocks.block_size)->reserve(blocks);
}

void LocalStore::commit(HeldSlots drafts, const Blocks& blocks) {
  sizes_->open(blocks.block_size)->commit(drafts, blocks);
}

HeldSlots LocalStore::acquire(const Blocks& blocks) {
  return sizes_->open(blocks.block_size)->acquire(blocks);
}

void LocalStore::require_block_size(std::size_t block_size) {
  sizes_->open(block_size);
}

std::size_t LocalStore::lookup(const Blocks& blocks, bool is_use) {
  if (const Pin size = size_for(blocks.block_size, blocks.space, blocks.keys)) {
    return is_use ? size->count_hits(blocks) : size->peek(blocks);
  }
  early_misses_ += is_use ? blocks.keys.size() : 0;
  return 0;
}

std::vector<bool> LocalStore::contains(const Blocks& blocks) {
  sizes_->require_open();
  std::vector<bool> found(blocks.keys.size());
  for (const Pin& size : sizes_meant_by(blocks.block_size)) {
    const std::vector<bool> here = size->contains(blocks);
    std::transform(here.begin(), here.end(), found.begin(), found.begin(), std::logical_or<bool>());
  }
  return found;
}

std::size_t LocalStore::prefetch(const Blocks& blocks, std::optional<std::size_t> tier) {
  const Pin size = size_for(blocks.block_size, blocks.space, blocks.keys);
  return size ? size->prefetch(blocks, tier) : 0;
}

BlockStatus LocalStore::put(const BlockId& id, const View& bytes, const PutOptions& options) {
  return sizes_->open(bytes.size())->put(id, bytes, options);
}

Draft LocalStore::draft(std::size_t block_size, const LeaseOptions& options) {
  return sizes_->open(block_size)->draft(options);
}

Lease LocalStore::publish(Draft&& draft, const BlockId& id, std::optional<Key> parent) {
  const Pin size = draft ? sizes_->find(draft.layout().block_size()) : nullptr;
  if (!size) {
    throw store::foreign_draft_error();
  }
  return size->publish(draft, id, parent);
}

Lease LocalStore::lease(std::size_t block_size, const BlockId& id, const LeaseOptions& options) {
  const Pin size = size_for(block_size, id.space, {&id.key, 1});
  return size ? size->lease(id, options) : Lease();
}

bool LocalStore::erase(std::size_t block_size, const BlockId& id) {
  sizes_->require_open();
  bool found = false;
  for_each_size(block_size != 0 ? sizes_meant_by(block_size) : sizes_->all(),
                [&](StoreState& size) { found = size.erase(id) || found; });
  return found;
}

bool LocalStore::holds(std::size_t block_size, const BlockId& id, std::size_t tier) {
  store::require_tier(tier, sizes_->tiers().size());
  return std::ranges::any_of(sizes_meant_by(block_size),
                             [&](const Pin& size) { return size->has(id, tier); });
}

std::vector<TierStats> LocalStore::stats(std::size_t block_size) {
  std::vector<TierStats> sums = sizes_->stats();
  if (block_size == 0) {
    for (TierStats& sum : sums) {
      sum.misses += early_misses_;
    }
    return sums;
  }
  std::vector<TierStats> own = sizes_->open(block_size)->stats();
  for (std::size_t i = 0; i < own.size(); ++i) {
    own[i].size_bytes = sums[i].size_bytes;
    own[i].used_bytes = sums[i].used_bytes;
    own[i].notes = std::move(sums[i].notes);
  }
  return own;
}

// The shared tiers count as lacking the namespace meanwhile, or a block could be loaded from one
// after the other tiers were cleared.
std::size_t LocalStore::clear(Key space) {
  sizes_->require_open();
  store::CommonState& common = sizes_->common();
  std::unique_lock marking(common.mutex);
  const auto mark = common.clearing.insert(space);
  marking.unlock();
  const Undo unmark([&] {
    const std::lock_guard lock(common.mutex);
    common.clearing.erase(mark);
  });
  std::size_t count = 0;
  std::set<std::size_t> cleared;
  for_each_size(sizes_->all(), [&](StoreState& size) {
    count += size.clear(space);
    if (!size.tiers.shared().empty()) {
      cleared.insert(size.block_size());
    }
  });
  for (const Tier::Factory& tier : sizes_->shared_tiers()) {
    for (const std::size_t block_size : tier.backend(1)->block_sizes()) {
      if (!cleared.contains(block_size)) {
        tier.backend(block_size)->clear(space);
      }
    }
  }
  return count;
}

std::unique_ptr<BlockEvents> LocalStore::subscribe() {
  sizes_->require_open();
  const std::lock_guard lock(sizes_->common().mutex);
  return sizes_->common().events.subscribe();
}

void LocalStore::flush() {
  sizes_->require_open();
  for_each_size(sizes_->all(), [](StoreState& size) { size.flush(); });
}

void LocalStore::close() {
  if (sizes_->common().fork_guard.inherited()) {
    return;
  }
  std::exception_ptr failure;
  sizes_->close([&](store::Lifecycle& size) {
    try {
      size.close();
    } catch (...) {
      failure = failure ? failure : std::current_exception();
    }
  });
  if (failure) {
    std::rethrow_exception(failure);
  }
}

void LocalStore::close_and_warn() noexcept {
  if (!sizes_->common().fork_guard.inherited()) {
    sizes_->close([](store::Lifecycle& size) { size.close_and_warn(); });
  }
}

void LocalStore::check() {
  for (const Pin& size : sizes_->all()) {
    size->check();
  }
}

}  // namespace tenure
