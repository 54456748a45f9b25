// What the block store needs from an external tier: one outside memory. There are two kinds.
//
// - A local tier, such as a disk, has numbered slots. The store keeps the index, evicts, and
//   chooses the slot of every block. It overwrites a slot without erasing it first.
// - A shared tier, such as S3, has no capacity and no index here. Others write to it too, so the
//   store asks it about keys. `slot` means nothing to it.
//
// The tier keeps a checksum of each block, which covers the id too. Every call is made without the
// store's mutex, and is finished on return. `store` and `erase` come from one thread, in order; all
// else may come from several at once and beside those, but no slot is loaded while it is stored. A
// call that throws has failed for its whole batch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "tenure/tiers/key.hpp"

namespace tenure {

struct BlockId {
  Key space;  // the namespace's digest
  Key key;

  friend bool operator==(const BlockId&, const BlockId&) = default;
};

// A digest of the layout in which a block was written.
using LayoutDigest = std::uint32_t;
inline constexpr LayoutDigest any_layout = 0;

constexpr bool layouts_match(LayoutDigest a, LayoutDigest b) noexcept {
  return a == b || a == any_layout || b == any_layout;
}

// The kinds of work whose progress the store watches separately.
enum class Activity : std::uint8_t { writing, loading, querying };

enum class IoResult : std::uint8_t {
  done,
  missing,  // a shared tier does not have it
  corrupt,  // the checksum or the id is wrong
  failed,   // for a cause that may pass
  full,     // a local tier has no room for this slot
  capped,   // the same, through a limit on the size of a file
};

// One block of a batch.
struct BlockIo {
  BlockId id;
  std::optional<Key>
      parent{};  // for `store`: in the same namespace; its own key if it is unchained
  std::uint32_t slot = 0;

  // One block of host memory; empty for `erase`. It is aligned to 4,096 bytes if its size is a
  // multiple of that. `store` only reads it, and a load that fails may leave anything in it.
  std::span<std::byte> bytes{};

  IoResult result = IoResult::failed;  // the tier sets these two
  std::string error{};                 // the cause, unless done or missing

  // Given to `store`, and set by `load`, to which it tells what a shared tier is to look for.
  LayoutDigest layout = any_layout;
  bool replaces = false;  // a shared tier must not keep what it has under this id
};

// A block that a local tier held when it was opened.
struct RecoveredBlock {
  BlockId id;
  std::optional<Key> parent{};
  std::uint32_t slot = 0;
  std::uint64_t sequence = 0;  // larger for those stored later
  LayoutDigest layout = any_layout;
};

class TierBackend {
 public:
  struct Traits {
    std::string name;                       // for statistics and errors: "disk", "s3"
    std::optional<std::size_t> capacity{};  // in blocks, below 2^32 - 1; none if it is shared
    std::size_t batch = 32;                 // the most blocks in one call
    std::size_t readers = 2;                // the threads that call `load`
    std::size_t write_batch = 0;            // if `store` and `erase` can take more than `batch`
    std::string location{};                 // for errors: " in '/mnt/kv'"

    // For a shared tier: it is fast and quick to give up, so a put may wait for its writes.
    bool is_near = false;
  };

  virtual ~TierBackend() = default;

  virtual Traits traits() const = 0;

  // Called once, when nothing else can keep the store from opening. Until then the tier changes no
  // block. A shared tier finds only the blocks that match this layout.
  virtual void start(LayoutDigest /*layout*/) {}

  // After a store that failed or was cut short, a slot loads as its old block or not at all.
  virtual void store(std::span<BlockIo> batch) = 0;
  virtual void load(std::span<BlockIo> batch) = 0;
  virtual void erase(std::span<BlockIo> batch) = 0;  // `done` also if it was not there

  // The store has given the slot up. It is erased, and its space is freed, before the next write or
  // flush of any block size. This is called under the mutex.
  virtual void vacate(std::uint32_t /*slot*/) {}

  // What was stored and erased so far will survive a crash. Throws if it cannot promise that.
  virtual void flush() = 0;

  // The same for erasures alone.
  virtual void flush_erasures() {}

  // A count that grows while a call makes progress. It and `cancel` are called under the mutex.
  virtual std::uint64_t progress(Activity /*activity*/) const noexcept { return 0; }

  // Calls, now and later, fail as soon as they can.
  virtual void cancel() noexcept {}

  // Called once, after `start`, for a local tier's blocks. Of equal ids the latest counts.
  virtual void list(const std::function<void(const RecoveredBlock&)>& /*visit*/) {}

  // What it lost or fell back from as it opened, a sentence for each.
  virtual std::vector<std::string> notes() const { return {}; }

  // Of a shared tier: how many of the leading ids it has. Throws if it cannot tell.
  virtual std::size_t count_leading(std::span<const BlockId> /*ids*/) { return 0; }

  // Of a shared tier: erases all blocks of the namespace; and which block sizes it has.
  virtual void clear(Key /*space*/) {}
  virtual std::set<std::size_t> block_sizes() { return {}; }

  // Of a shared tier: `done` for each block that it has, and else `missing`.
  virtual void check(std::span<BlockIo> batch) {
    for (BlockIo& block : batch) {
      block.result = count_leading({&block.id, 1}) != 0 ? IoResult::done : IoResult::missing;
    }
  }
};

// A local tier with a backend for each block size. One thread at a time may use it.
class BackendSet {
 public:
  virtual ~BackendSet() = default;

  virtual std::string name() const = 0;
  virtual std::size_t size() const noexcept = 0;  // in bytes, for all block sizes together

  // Those that it has files for, and can hold.
  virtual std::set<std::size_t> block_sizes() const = 0;

  // Both throw `invalid_configuration` if it cannot hold such blocks.
  virtual void require_fit(std::size_t block_size) const = 0;
  virtual std::shared_ptr<TierBackend> open(std::size_t block_size) = 0;

  // Called once, when the backends of those sizes have started. Frees the space that they have
  // given up, and that of all other sizes.
  virtual void start(std::vector<std::string>& notes) = 0;

  // For a size that has no block, and whose backend is closed.
  virtual void remove(std::size_t block_size) noexcept = 0;
};

}  // namespace tenure
