// A cache of immutable blocks, such as an inference engine's KV cache, over an ordered list of
// tiers. docs/tiers.md is the manual.
//
// A new block goes to the first tier in memory, and from there to every other tier in the
// background. Each tier evicts for itself, and only blocks that no other block in it follows. What
// each tier holds is decided in the calls, so one thread's hits do not depend on timing, unless a
// remote or stalled tier falls behind: the others never wait for one.
//
// Thread-safe. A forked child gets `not_accessible` from a store that it inherited, and may destroy
// it. Looking a block up or leasing it where it is takes constant time, and allocates nothing
// unless it is time to see whether a shared tier still has it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tenure/tiers/block_transfer.hpp"
#include "tenure/tiers/disk.hpp"
#include "tenure/tiers/events.hpp"
#include "tenure/tiers/key.hpp"
#include "tenure/tiers/layout.hpp"
#include "tenure/tiers/lease.hpp"
#include "tenure/tiers/s3.hpp"
#include "tenure/tiers/status.hpp"
#include "tenure/tiers/tier.hpp"

namespace tenure {

enum class Eviction {
  adaptive,  // learns which kinds of block come back, and keeps those longer
  lru,
};

struct StoreOptions {
  // With 0, the store takes the size of a put from its bytes, and looks keys up, leases, prefetches
  // and erases in whichever size in use has the first key. It gives no drafts.
  std::size_t block_size = 0;
  Eviction eviction = Eviction::adaptive;

  // The most transfers that wait to enter a tier, and to leave it. Callers wait for room.
  std::size_t queue = 256;

  // The longest that a call waits for a block, or for room while no disk makes progress.
  std::chrono::milliseconds timeout{30'000};

  // A disk that makes no progress for this long, or for `timeout` if that is less, is stalled. So
  // is a shared tier that leaves a lookup without any answer for a quarter of this.
  std::chrono::milliseconds stall{2'000};
};

struct PutOptions {
  std::optional<Key> parent{};  // the key before this one; none for the first of a sequence
  Stream stream{};
};

struct LeaseOptions {
  // A tier in memory, by its position; by default the first such. A store that has none lends from
  // a small buffer in host memory.
  std::optional<std::size_t> tier{};
  Stream stream{};
};

struct TierStats {
  std::string name;
  std::optional<std::size_t> capacity{};  // in blocks; none if it is shared, or with no block size
  std::size_t blocks = 0;                 // 0 for a shared tier
  std::size_t held = 0;                   // slots under leases and drafts

  // Of the keys given to `lookup` that no earlier tier served: those that this one did, and the
  // rest.
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;

  std::uint64_t written_bytes = 0;  // by puts and transfers
  std::uint64_t read_bytes = 0;     // by transfers
  std::uint64_t evictions = 0;
  std::uint64_t errors = 0;
  std::string last_error{};

  // What the tier lost or fell back from as it opened, a sentence for each.
  std::vector<std::string> notes{};

  // Blocks that were put, and left memory before this tier could take them.
  std::uint64_t lost_writes = 0;

  // The tier's budget, and how much of it the blocks of all sizes take. None and 0 if it is shared.
  std::optional<std::size_t> size_bytes{};
  std::size_t used_bytes = 0;
};

// A call that needs a slot in a tier where all are held throws `OutOfMemory` after the timeout, and
// says what holds them.
class TENURE_API BlockStore {
 public:
  BlockStore(const std::vector<Tier>& tiers, StoreOptions options);
  BlockStore(const BlockStore&) = delete;
  BlockStore& operator=(const BlockStore&) = delete;

  // As `close(std::nothrow)`, unless another handle from `with_block_size` has the same tiers.
  ~BlockStore();

  // The same tiers, under the same budgets, for blocks of this size. Blocks of different sizes
  // never meet, even under one key. `flush`, `clear`, `close` and events concern all sizes. Throws
  // `invalid_configuration` if a tier cannot hold such a block.
  std::shared_ptr<BlockStore> with_block_size(std::size_t block_size) const;

  // Flushes, closes the tiers whatever came of that, and throws what `flush` did. Leases stay good,
  // and calls that use blocks throw `invalid_argument` from now on.
  void close();

  // The same, but what no `flush` has reported is written to standard error.
  void close(std::nothrow_t) noexcept;

  const StoreOptions& options() const noexcept;

  // Copies the bytes as `copy` does, in stream order. The status is `done`, `already_stored`,
  // `no_room` if the only room is that of the blocks before it, or `failed` while a server is away.
  PutResult put(const Namespace& space, Key key, const View& bytes, const PutOptions& options = {});

  // Between keys[i] and block blocks[i] of the layout, whose block size counts, not the store's.
  // They check their arguments, and return at once. A load comes after the earlier saves of its
  // keys; `flush`, `erase` and `clear` after all earlier saves; and `close` after every transfer.
  BlockTransfer save(const Namespace& space, std::span<const Key> keys, const Layout& from,
                     std::span<const std::size_t> blocks, const SaveOptions& options = {});
  BlockTransfer load(const Namespace& space, std::span<const Key> keys, const Layout& to,
                     std::span<const std::size_t> blocks, const LoadOptions& options = {});

  // A put without the copy: write into the draft, then publish it, after the work on its stream. If
  // its tier has the key already, the lease is on that block. After a failure the draft is kept,
  // unless an interrupt ended the wait for a slow disk: then the block is published.
  Draft draft(const LeaseOptions& options = {});
  Lease publish(Draft&& draft, const Namespace& space, Key key, std::optional<Key> parent = {});

  // How many of the leading keys are stored, in any tier. It moves nothing, and is what counts as a
  // use of those blocks. Shared tiers are asked about the keys that the others lack.
  std::size_t lookup(const Namespace& space, std::span<const Key> keys);

  // The same, but it is no use: eviction and the statistics do not hear of it.
  std::size_t peek(const Namespace& space, std::span<const Key> keys) const;

  // Whether each key is stored. It is no use, and asks no shared tier.
  std::vector<bool> contains(const Namespace& space, std::span<const Key> keys) const;

  // Brings the block to the tier, and waits for that. Its bytes are ready for the stream, and for
  // the host where that can address them. Empty if it is not stored, or no copy is intact.
  Lease lease(const Namespace& space, Key key, const LeaseOptions& options = {});

  // Starts to bring the leading keys to the tier, as far as they are stored and fit. Returns how
  // many are there or on their way.
  std::size_t prefetch(const Namespace& space, std::span<const Key> keys,
                       std::optional<std::size_t> tier = {});

  // From every tier, and for good: it waits until that is durable on each disk, or throws `io`.
  // Leases keep their bytes. Returns whether a tier that is not shared had it.
  bool erase(const Namespace& space, Key key);

  // Erases the namespace's blocks of every size and layout, as `erase` does, and frees their space.
  // Returns how many the tiers that are not shared had.
  std::size_t clear(const Namespace& space);

  // A store that has no subscriber pays nothing for events.
  std::unique_ptr<BlockEvents> subscribe();

  // Waits for the transfers so far, tries the failed writes again, and makes the tiers outside
  // memory durable. Throws `io` or `transport` if a block that was put did not reach one of them.
  void flush();

  // Whether the block is in a tier that is not shared, or on its way there. It is not a use.
  bool holds(const Namespace& space, Key key, std::size_t tier) const;

  // In the order of the tiers. They count this block size, or all sizes if the store has none.
  std::vector<TierStats> stats() const;

  // Walks every invariant, for tests.
  void check() const;

 private:
  friend struct StoreAccess;
  struct Shared;

  BlockStore(StoreOptions options, std::shared_ptr<Shared> shared) noexcept;

  std::shared_ptr<Shared> shared_;
  StoreOptions options_;
};

// Flushes every open store, and writes what fails to standard error. `exit` does this by itself;
// call it before the process ends in another way.
TENURE_API void flush_open_stores() noexcept;

TENURE_API std::ostream& operator<<(std::ostream& out, const TierStats& stats);
TENURE_API std::ostream& operator<<(std::ostream& out, const BlockStore& store);

}  // namespace tenure
