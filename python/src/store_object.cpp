#include "store_object.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace tenure::python {

StoreObject::StoreObject(std::shared_ptr<BlockStore> store, std::vector<LentTier> lent)
    : block_size_(store->options().block_size) {
  shared_->by_size.emplace(block_size_, slow_to_drop(std::move(store)));
  shared_->lent_tiers = std::move(lent);
}

StoreObject StoreObject::with_block_size(std::size_t block_size) const {
  std::shared_ptr<BlockStore> sized =
      with_store([&](const BlockStore& store) { return store.with_block_size(block_size); });

  // Dropping the first handle closes the store, so each of the others keeps that one alive.
  BlockStore* const bare = sized.get();
  const auto both = std::make_shared<std::array<std::shared_ptr<BlockStore>, 2>>(
      std::array{state(), std::move(sized)});
  shared_->by_size.emplace(block_size, std::shared_ptr<BlockStore>(both, bare));
  StoreObject other = *this;
  other.block_size_ = block_size;
  return other;
}

std::shared_ptr<BlockStore> StoreObject::state() const {
  if (closed()) {
    refuse_argument("the block store is closed");
  }
  return shared_->by_size.at(block_size_);
}

void StoreObject::close_and_raise(bool raises) {
  const std::shared_ptr<BlockStore> store = closed() ? shared_->closing.lock() : state();
  if (!store) {
    return;
  }
  const Shared dropped = std::exchange(*shared_, {{}, {}, store});
  unlocked([&] { raises ? store->close() : store->close(std::nothrow); });
}

OwnedStream StoreObject::stream_for(nb::handle given, std::optional<std::size_t> tier) const {
  if (!given.is_none()) {
    return to_stream(given);
  }
  const std::vector<LentTier>& lent = shared_->lent_tiers;
  const auto found = std::ranges::find(lent, tier.value_or(0), &LentTier::number);
  const Lenders lenders = found != lent.end() ? found->lenders : Lenders();
  return lenders.first_stream();  // on a copy, since another thread may close the store meanwhile
}

Lenders StoreObject::lenders_of_tier_at(const Region& first_piece) const {
  const std::vector<LentTier>& lent = shared_->lent_tiers;
  const auto found = std::ranges::find(lent, first_piece, &LentTier::first_piece);
  return found != lent.end() ? found->lenders : Lenders();
}

}  // namespace tenure::python
