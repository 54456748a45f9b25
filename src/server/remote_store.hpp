// A store whose tiers are a server's. Each call is one round trip, but for `put`, which is two, and
// for lists of more than `max_keys`. Bytes go through the server's shared memory.
//
// While the server is away, the calls that can miss do. Those that cannot, or that promise
// something, throw `ServerAway`. Thread-safe.
#pragma once

#include "server/link.hpp"

namespace tenure::server {

class RemoteStore final : public Store {
 public:
  RemoteStore(const ClientOptions& client, const StoreOptions& options);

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
  void close() override { link_->close(); }
  void close_and_warn() noexcept override { link_->close(); }
  void check() override;

  // For `lookup`, `peek` and `prefetch`. It throws `ServerAway`, where they miss.
  std::size_t count_leading(Call call, const Blocks& blocks, std::optional<std::size_t> tier = {});

  const std::string& path() const noexcept { return link_->path(); }

 private:
  const std::shared_ptr<Link> link_;
};

}  // namespace tenure::server
