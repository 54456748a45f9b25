// A server as a shared tier of another store, which copies blocks between its own tiers and the
// server's shared memory.
#include <cstring>

#include "base/text.hpp"
#include "server/remote_store.hpp"
#include "tiers/tier_factory.hpp"

namespace tenure {
namespace server {
namespace {

// The leading blocks of a batch that one call to the server can take: a chain in one namespace.
struct Chain {
  Chain(std::span<const BlockIo> batch, std::size_t block_size, LayoutDigest layout,
        bool needs_parents) {
    const BlockIo& first = batch.front();
    for (const BlockIo& block : batch) {
      if (!keys.empty() &&
          (block.id.space != first.id.space ||
           (needs_parents && (block.parent != keys.back() || block.layout != layout)))) {
        break;
      }
      keys.push_back(block.id.key);
    }
    blocks = {block_size, first.id.space, keys, first.parent, needs_parents, layout};
  }
  Chain(const Chain&) = delete;

  std::vector<Key> keys;
  Blocks blocks;
};

class ServerTier final : public TierBackend {
 public:
  ServerTier(const ClientOptions& client, std::size_t block_size)
      : server_(client, {.block_size = block_size}), block_size_(block_size) {}

  Traits traits() const override {
    return {.name = "server", .batch = 128, .location = " at " + quote(server_.path())};
  }

  void start(LayoutDigest layout) override { layout_ = layout; }

  void store(std::span<BlockIo> batch) override {
    for (const BlockIo& block : batch) {
      if (block.replaces) {
        server_.erase(block_size_, block.id);
      }
    }
    while (!batch.empty()) {
      const Chain chain(batch, block_size_, batch.front().layout, true);
      HeldSlots drafts = server_.reserve(chain.blocks);
      const std::size_t count = drafts.slots.size();
      for (std::size_t i = 0; i < count; ++i) {
        if (drafts.slots[i] != no_slot) {
          std::memcpy(bytes_of(drafts, i), batch[i].bytes.data(), block_size_);
        }
        batch[i].result = IoResult::done;  // one that the server has no room for is as if evicted
      }
      server_.commit(std::move(drafts), chain.blocks);
      ++progress_;
      batch = batch.subspan(count);
    }
  }

  void load(std::span<BlockIo> batch) override {
    while (!batch.empty()) {
      const HeldSlots leases = server_.acquire(Chain(batch, block_size_, layout_, false).blocks);
      for (std::size_t i = 0; i < leases.slots.size(); ++i) {
        const bool is_hit = leases.slots[i] != no_slot;
        if (is_hit) {
          std::memcpy(batch[i].bytes.data(), bytes_of(leases, i), block_size_);
        }
        batch[i].result = is_hit ? IoResult::done : IoResult::missing;
        batch[i].layout = layout_;
      }
      ++progress_;
      batch = batch.subspan(leases.slots.size());
    }
  }

  void erase(std::span<BlockIo> batch) override {
    for (BlockIo& block : batch) {
      server_.erase(block_size_, block.id);
      block.result = IoResult::done;
      ++progress_;
    }
  }

  // A block that the server has is safe from this process's crash, and the server writes it back.
  void flush() override {}

  std::uint64_t progress(Activity /*activity*/) const noexcept override { return progress_; }

  std::size_t count_leading(std::span<const BlockId> ids) override {
    std::vector<Key> keys;
    for (const BlockId& id : ids) {
      if (id.space != ids.front().space) {
        break;
      }
      keys.push_back(id.key);
    }
    return keys.empty() ? 0
                        : server_.count_leading(Call::lookup, {.block_size = block_size_,
                                                               .space = ids.front().space,
                                                               .keys = keys,
                                                               .layout = layout_});
  }

  void check(std::span<BlockIo> batch) override {
    while (!batch.empty()) {
      const std::vector<bool> found =
          server_.contains(Chain(batch, block_size_, layout_, false).blocks);
      for (std::size_t i = 0; i < found.size(); ++i) {
        batch[i].result = found[i] ? IoResult::done : IoResult::missing;
      }
      batch = batch.subspan(found.size());
    }
  }

 private:
  static void* bytes_of(const HeldSlots& held, std::size_t index) {
    return held.lender->layout().block(held.slots[index]).host_pointer();
  }

  RemoteStore server_;
  const std::size_t block_size_;
  LayoutDigest layout_ = any_layout;
  std::atomic<std::uint64_t> progress_{0};
};

}  // namespace
}  // namespace server

Tier server_tier(const ClientOptions& client) {
  return make_tier({.backend = [client](std::size_t block_size) {
    return std::make_shared<server::ServerTier>(client, block_size);
  }});
}

}  // namespace tenure
