// The public handle, which adds its block size to each call and passes that on to its `Store`.
#include <algorithm>
#include <ostream>

#include "base/undo.hpp"
#include "tenure/error.hpp"
#include "tenure/interrupt.hpp"
#include "tiers/store/local_store.hpp"
#include "tiers/tier_factory.hpp"
#include "tiers/transfer/engine.hpp"

namespace tenure {
namespace {

std::shared_ptr<Store> open_store(const std::vector<Tier>& tiers, const StoreOptions& options) {
  if (tiers.size() == 1 && tiers.front().factory().store) {
    return tiers.front().factory().store(options);
  }
  return std::make_shared<LocalStore>(tiers, options);
}

}  // namespace

// What the handles on one store share. The last of them closes it.
struct BlockStore::Shared {
  explicit Shared(std::shared_ptr<Store> opened) : store(std::move(opened)) {
    Undo undo([&] { store->close_and_warn(); });
    engine = transfer::Engine::open(store);
    undo.dismiss();
  }

  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;

  ~Shared() {
    const InterruptScope none;
    engine->close(&Store::close_and_warn);
  }

  const std::shared_ptr<Store> store;
  std::shared_ptr<transfer::Engine> engine;
};

const std::shared_ptr<Store>& StoreAccess::store_of(const BlockStore& handle) noexcept {
  return handle.shared_->store;
}

BlockStore::BlockStore(const std::vector<Tier>& tiers, StoreOptions options)
    : BlockStore(options, std::make_shared<Shared>(open_store(tiers, options))) {}

BlockStore::BlockStore(StoreOptions options, std::shared_ptr<Shared> shared) noexcept
    : shared_(std::move(shared)), options_(options) {}

BlockStore::~BlockStore() = default;

std::shared_ptr<BlockStore> BlockStore::with_block_size(std::size_t block_size) const {
  if (block_size != 0) {
    shared_->store->require_block_size(block_size);
  }
  StoreOptions options = options_;
  options.block_size = block_size;
  return std::shared_ptr<BlockStore>(new BlockStore(options, shared_));
}

void BlockStore::close() {
  shared_->engine->close(&Store::close);
}

void BlockStore::close(std::nothrow_t /*tag*/) noexcept {
  shared_->engine->close(&Store::close_and_warn);
}

const StoreOptions& BlockStore::options() const noexcept {
  return options_;
}

PutResult BlockStore::put(const Namespace& space, Key key, const View& bytes,
                          const PutOptions& options) {
  if (const std::size_t size = options_.block_size; size != 0 && bytes.size() != size) {
    throw Error(ErrorCode::invalid_argument, "cannot put " + std::to_string(bytes.size()) +
                                                 " bytes in a store with blocks of " +
                                                 std::to_string(size));
  }
  if (bytes.size() == 0) {
    throw Error(ErrorCode::invalid_argument, "cannot put a block of 0 bytes");
  }
  return {shared_->store->put({space.digest(), key}, bytes, options)};
}

BlockTransfer BlockStore::save(const Namespace& space, std::span<const Key> keys,
                               const Layout& from, std::span<const std::size_t> blocks,
                               const SaveOptions& options) {
  return shared_->engine->start(transfer::Direction::save, space, keys, from, blocks, options);
}

BlockTransfer BlockStore::load(const Namespace& space, std::span<const Key> keys, const Layout& to,
                               std::span<const std::size_t> blocks, const LoadOptions& options) {
  return shared_->engine->start(transfer::Direction::load, space, keys, to, blocks,
                                {.stream = options.stream});
}

Draft BlockStore::draft(const LeaseOptions& options) {
  if (options_.block_size == 0) {
    throw Error(ErrorCode::invalid_argument,
                "a draft needs a block size: take it from with_block_size()");
  }
  return shared_->store->draft(options_.block_size, options);
}

Lease BlockStore::publish(Draft&& draft, const Namespace& space, Key key,
                          std::optional<Key> parent) {
  return shared_->store->publish(std::move(draft), {space.digest(), key}, parent);
}

std::size_t BlockStore::lookup(const Namespace& space, std::span<const Key> keys) {
  return shared_->store->lookup({options_.block_size, space.digest(), keys}, true);
}

std::size_t BlockStore::peek(const Namespace& space, std::span<const Key> keys) const {
  return shared_->store->lookup({options_.block_size, space.digest(), keys}, false);
}

std::vector<bool> BlockStore::contains(const Namespace& space, std::span<const Key> keys) const {
  return shared_->store->contains({options_.block_size, space.digest(), keys});
}

Lease BlockStore::lease(const Namespace& space, Key key, const LeaseOptions& options) {
  return shared_->store->lease(options_.block_size, {space.digest(), key}, options);
}

std::size_t BlockStore::prefetch(const Namespace& space, std::span<const Key> keys,
                                 std::optional<std::size_t> tier) {
  return shared_->store->prefetch({options_.block_size, space.digest(), keys}, tier);
}

bool BlockStore::erase(const Namespace& space, Key key) {
  shared_->engine->await_saves();
  return shared_->store->erase(options_.block_size, {space.digest(), key});
}

std::size_t BlockStore::clear(const Namespace& space) {
  shared_->engine->await_saves();
  return shared_->store->clear(space.digest());
}

std::unique_ptr<BlockEvents> BlockStore::subscribe() {
  return shared_->store->subscribe();
}

void BlockStore::flush() {
  shared_->engine->await_saves();
  shared_->store->flush();
}

bool BlockStore::holds(const Namespace& space, Key key, std::size_t tier) const {
  return shared_->store->holds(options_.block_size, {space.digest(), key}, tier);
}

std::vector<TierStats> BlockStore::stats() const {
  return shared_->store->stats(options_.block_size);
}

void BlockStore::check() const {
  shared_->store->check();
}

std::ostream& operator<<(std::ostream& out, const TierStats& stats) {
  out << stats.name << ": ";
  if (stats.capacity) {
    out << stats.blocks << " of " << *stats.capacity << " blocks, ";
  } else if (stats.size_bytes) {
    out << stats.blocks << " blocks in " << format_size(stats.used_bytes) << " of "
        << format_size(*stats.size_bytes) << ", ";
  }
  return out << stats.hits << " hits, " << stats.misses << " misses, "
             << format_size(stats.written_bytes) << " written, " << format_size(stats.read_bytes)
             << " read, " << stats.errors << " errors";
}

std::ostream& operator<<(std::ostream& out, const BlockStore& store) {
  const std::size_t block_size = store.options().block_size;
  out << "blocks of " << (block_size != 0 ? format_size(block_size) : "any size");
  for (const TierStats& stats : store.stats()) {
    out << "\n  " << stats;
  }
  return out;
}

}  // namespace tenure
