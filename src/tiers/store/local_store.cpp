#include "tiers/store/local_store.hpp"

#include "tenure/interrupt.hpp"
#include "tiers/store/block_sizes.hpp"

namespace tenure {
namespace {

using store::BlockSizes;
using Among = BlockSizes::Among;
using Pin = BlockSizes::Pin;

// One size's failure does not keep the others from their turn. Throws the first.
void for_each_size(BlockSizes& sizes, Among among, const std::function<void(StoreState&)>& action) {
  sizes.require_open();
  std::exception_ptr failure;
  sizes.find_if(among, [&](StoreState& size) {
    try {
      action(size);
    } catch (const Interrupted&) {
      throw;
    } catch (...) {
      failure = failure ? failure : std::current_exception();
    }
    return false;
  });
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace

LocalStore::LocalStore(const std::vector<Tier>& tiers, StoreOptions options,
                       const std::shared_ptr<Source>& lending_source)
    : sizes_(std::make_unique<BlockSizes>(tiers, options, lending_source)) {}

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
  Pin found;
  if (!keys.empty() && sizes_->has_several()) {
    const Blocks first{.space = space, .keys = keys.first(1)};
    found = sizes_->find_if(Among::serving,
                            [&](StoreState& size) -> bool { return size.contains(first)[0]; });
    if (!found) {
      found =
          sizes_->find_if(Among::serving, [&](StoreState& size) { return size.peek(first) != 0; });
    }
  }
  if (!found) {
    sizes_->require_open();
    found = sizes_->find_if(Among::serving, [](StoreState& /*size*/) { return true; });
  }
  return found;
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
  if (blocks.block_size != 0) {
    return sizes_->open(blocks.block_size)->contains(blocks);
  }
  std::vector<bool> found(blocks.keys.size());
  for_each_size(*sizes_, Among::serving, [&](StoreState& size) {
    const std::vector<bool> here = size.contains(blocks);
    std::transform(here.begin(), here.end(), found.begin(), found.begin(), std::logical_or<bool>());
  });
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
  if (block_size != 0) {
    return sizes_->open(block_size)->erase(id);
  }
  bool found = false;
  for_each_size(*sizes_, Among::all, [&](StoreState& size) { found = size.erase(id) || found; });
  return found;
}

bool LocalStore::holds(std::size_t block_size, const BlockId& id, std::size_t tier) {
  store::require_tier(tier, sizes_->tiers().size());
  const auto has = [&](StoreState& size) { return size.has(id, tier); };
  return block_size != 0 ? has(*sizes_->open(block_size))
                         : sizes_->find_if(Among::serving, has) != nullptr;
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
  for_each_size(*sizes_, Among::all, [&](StoreState& size) {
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
  for_each_size(*sizes_, Among::all, [](StoreState& size) { size.flush(); });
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
  sizes_->find_if(Among::all, [](StoreState& size) {
    size.check();
    return false;
  });
}

}  // namespace tenure
