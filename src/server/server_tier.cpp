// A server as a shared tier of another store, which copies blocks between its own tiers and the
// server's shared memory.
#include <cstring>

#include "base/text.hpp"
#include "server/remote_store.hpp"
#include "tiers/tier_factory.hpp"

namespace tenure {
namespace server {
namespace {

enum class Order : std::uint8_t { any, chained };

// The leading blocks of a batch that one call to the server can take.
struct LeadingBlocks {
  LeadingBlocks(std::span<const BlockIo> batch, std::size_t block_size, Order order) {
    const BlockIo& first = batch.front();
    const auto follows = [&](const BlockIo& block) {
      return block.id.space == first.id.space && block.layout == first.layout &&
             (order == Order::any || block.parent == keys.back());
    };
    do {
      keys.push_back(batch[keys.size()].id.key);
    } while (keys.size() < batch.size() && follows(batch[keys.size()]));
    blocks = {block_size,   first.id.space,          keys,
              first.parent, order == Order::chained, first.layout};
  }
  LeadingBlocks(const LeadingBlocks&) = delete;

  std::vector<Key> keys;
  Blocks blocks;
};

class ServerTier final : public TierBackend {
 public:
  ServerTier(const ClientOptions& client, std::size_t block_size)
      : server_(client, {}), block_size_(block_size) {}

  Traits traits() const override {
    return {.name = "server",
            .batch = 128,
            .location = " at " + quote(server_.path()),
            .is_near = true};
  }

  void start(LayoutDigest layout) override { layout_ = layout; }

  void store(std::span<BlockIo> batch) override {
    for (const BlockIo& block : batch) {
      if (block.replaces) {
        server_.erase(block_size_, block.id);
      }
    }
    while (!batch.empty()) {
      const LeadingBlocks chain(batch, block_size_, Order::chained);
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
      const HeldSlots leases =
          server_.acquire(LeadingBlocks(batch, block_size_, Order::any).blocks);
      for (std::size_t i = 0; i < leases.slots.size(); ++i) {
        const bool is_hit = leases.slots[i] != no_slot;
        if (is_hit) {
          std::memcpy(batch[i].bytes.data(), bytes_of(leases, i), block_size_);
          batch[i].layout = leases.layouts.at(i);
        }
        batch[i].result = is_hit ? IoResult::done : IoResult::missing;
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

  // The server clears all block sizes in one call, so any one stands for them.
  void clear(Key space) override { server_.clear(space); }
  std::set<std::size_t> block_sizes() override { return {block_size_}; }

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
          server_.contains(LeadingBlocks(batch, block_size_, Order::any).blocks);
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
  Tier::Factory factory;
  factory.backend = [client](std::size_t block_size) {
    return std::make_shared<server::ServerTier>(client, block_size);
  };
  factory.store = [client](const StoreOptions& options) {
    return std::make_shared<server::RemoteStore>(client, options);
  };
  return make_tier(std::move(factory));
}

}  // namespace tenure
