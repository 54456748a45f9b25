// A store whose tiers are in this process. It passes each call to the `StoreState` of its block
// size. Thread-safe.
#pragma once

#include <atomic>

#include "tiers/store.hpp"

namespace tenure {

class StoreState;
namespace store {
class BlockSizes;
}

class LocalStore final : public Store {
 public:
  // With a `lending_source`, the first tier in memory, or else the buffer, is one storage from that
  // source, whichever the tier names. A server passes shared memory.
  LocalStore(const std::vector<Tier>& tiers, StoreOptions options,
             const std::shared_ptr<Source>& lending_source = {});
  ~LocalStore() override;

  // All of that storage. Slot n of each block size starts at n times the size.
  View lending_memory() const;

  HeldSlots reserve(const Blocks& blocks) override;
  void commit(HeldSlots drafts, const Blocks& blocks) override;
  HeldSlots acquire(const Blocks& blocks) override;
  void require_block_size(std::size_t block_size) override;
  std::size_t lookup(const Blocks& blocks, bool is_use) override;
  std::vector<bool> contains(const Blocks& blocks) override;
  std::size_t prefetch(const Blocks& blocks, std::optional<std::size_t> tier) override;
  BlockStatus put(const BlockId& id, const View& bytes, const PutOptions& options) override;
  Draft draft(std::size_t block_size, const LeaseOptions& options) override;
  Lease publish(Draft&& draft, const BlockId& id, std::optional<Key> parent) override;
  Lease lease(std::size_t block_size, const BlockId& id, const LeaseOptions& options) override;
  bool erase(std::size_t block_size, const BlockId& id) override;
  bool holds(std::size_t block_size, const BlockId& id, std::size_t tier) override;
  std::vector<TierStats> stats(std::size_t block_size) override;
  std::size_t clear(Key space) override;
  std::unique_ptr<BlockEvents> subscribe() override;
  void flush() override;
  void close() override;
  void close_and_warn() noexcept override;
  void check() override;

 private:
  std::shared_ptr<StoreState> size_for(std::size_t block_size, const Key& space,
                                       std::span<const Key> keys);
  std::shared_ptr<StoreState> size_with(Key space, std::span<const Key> keys);

  std::unique_ptr<store::BlockSizes> sizes_;
  std::atomic<std::uint64_t> early_misses_{0};  // of lookups before any size was open
};

}  // namespace tenure
