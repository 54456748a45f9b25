// One device's private pools: those of PyTorch's graphs and `MemPool`s, and of CuPy's graphs, which
// only hold ordinary blocks. Thread-safe. With no scope open, an ordinary allocation costs one
// atomic load here.
//
// A pool lasts while it has uses, and each scope counts as one until a release. A released pool
// keeps its memory until `reclaim`, which waits for the device. The release itself must not: it
// comes from a destructor, perhaps during another library's capture, or while a kernel waits for
// the host.
//
// Filters run under the lock, as in PyTorch, since they may be destroyed as soon as their scope has
// ended. A pool's own allocator, which may need the GIL, and the observer run under none.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "adapters/private_pools/scopes.hpp"
#include "base/integer_map.hpp"
#include "os/lock.hpp"
#include "record/recorder.hpp"

namespace tenure::adapters {

class SegmentObserver {
 public:
  // After a segment has been added or has grown, and before one that was removed is freed.
  virtual void segments_changed() = 0;

 protected:
  ~SegmentObserver() = default;
};

class PrivatePools {
 public:
  PrivatePools(std::shared_ptr<Allocator> allocator, FrameworkStreams& streams);

  void set_observer(SegmentObserver& observer) noexcept { observer_ = &observer; }

  // The first use of an id makes its pool, with this allocator. All but `use_count`, `release` and
  // `end_scope` throw `not_found` for a pool that has no use.
  void retain(PoolId id, SegmentAllocator allocator);
  void release(PoolId id);
  int use_count(PoolId id);
  void set_lends(PoolId id, bool lends);
  void set_no_split(PoolId id);
  std::vector<Address> live_blocks(PoolId id);

  void begin_scope(PoolId id, ScopeOptions options);
  void end_scope(PoolId id);
  bool any_scope() const noexcept { return scopes_.any(); }

  // Sizes are rounded already. The first gives nothing unless a scope accepts the stream, and
  // throws `OutOfMemory`. The second takes free bytes of a pool that lends them.
  std::optional<Range> allocate(std::size_t size, Stream stream);
  std::optional<Range> try_borrow(std::size_t size, Stream stream);
  Range allocate_at(Range range, Stream stream);

  // For a stream that takes no private block. If it is capturing, its scope's pool holds the
  // ordinary blocks that it uses.
  void note_stream(Stream stream);

  void free(Address address) noexcept;
  bool try_mark_used(Address address, Stream stream);  // false for any other block

  // Waits for the pending frees, and gives back what released pools no longer need. True if there
  // was any. During a capture it does nothing.
  bool reclaim();
  bool any_newly_released() const noexcept { return any_newly_released_; }  // since then
  bool has_given_back() const noexcept { return has_given_back_; }          // ever
  bool may_spare_memory() const noexcept { return any_newly_released_ || any_lender_; }

  // The second step alone, for one released pool or all. It waits only if there is any to give.
  bool give_back_surplus(std::optional<PoolId> only = std::nullopt);

  // Nothing unless the address is in a lease.
  std::optional<Range> lease_at(Address address);
  std::vector<SegmentSummary> segments();
  std::size_t free_bytes();  // of those that came from the device's pool

 private:
  using Guard = std::unique_lock<Lock>;

  struct LiveBlock {
    PrivatePool::Extent extent;
    Stream stream;
  };

  // The caller holds the lock.
  PoolEntry& require(PoolId id);
  PoolEntry& find_or_add(PoolId id, SegmentAllocator allocator);
  void retire(PoolEntry& entry);
  [[gnu::noinline]] void abort_failed_captures();
  PoolEntry* select(Stream stream);
  void poll(PrivatePool& pool);
  Range make_live(Guard& guard, PrivatePool::Extent extent, Stream stream);
  [[gnu::noinline]] Range allocate_slow(Guard& guard, PoolEntry& entry, std::size_t size,
                                        Stream stream);
  PrivatePool::Extent obtain(Guard& guard, PrivatePool& pool, std::size_t size, Stream stream);

  template <typename Visitor>
  void for_each_pool(Visitor visit);
  PrivatePool::Segment make_buffer(std::size_t size, std::size_t held, Stream stream);
  PrivatePool::Segment make_lease(const PrivatePool& pool, std::size_t size, Stream stream);
  PrivatePool::Segment lease_from_pool(std::size_t size, Stream stream);
  PrivatePool::Segment as_segment(std::shared_ptr<void> lease, std::size_t size,
                                  Stream stream) noexcept;
  void wait_for_pending();
  void notify();

  const std::shared_ptr<Allocator> allocator_;
  const SideRecorder recorder_;
  std::atomic<SegmentObserver*> observer_ = nullptr;
  std::atomic<std::int32_t> leases_ = 0;

  // Held to change a buffer, and to wait for the device, which no capture may begin during. It is
  // taken before `lock_`.
  std::mutex slow_mutex_;

  Lock lock_;
  Scopes scopes_;
  std::map<PoolId, PoolEntry> pools_;
  std::vector<PoolEntry> released_;
  std::atomic<bool> any_newly_released_ = false;
  std::atomic<bool> has_given_back_ = false;
  std::atomic<bool> any_lender_ = false;  // now, or earlier
  IntegerMap<LiveBlock> blocks_;
  std::unordered_map<Address, std::vector<Stream>> other_users_;
  std::atomic<bool> any_block_ = false;
};

}  // namespace tenure::adapters
