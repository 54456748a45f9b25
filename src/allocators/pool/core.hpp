// The pool's fast paths, and the retry loop behind them. Thread-safe.
//
// A request is served on the fast path, or from a thread cache, if a free range with memory behind
// it fits and no other stream's work can be in the way. Every other request goes to `retry`, which
// alone waits and calls back, with the pool unlocked. Driver calls are made in a `DriverWindow`, so
// requests that the free memory can serve do not wait for them.
#pragma once

#include <algorithm>
#include <memory>

#include "allocators/pool/block_table.hpp"
#include "allocators/pool/thread_cache/thread_caches.hpp"
#include "core/fork_guard.hpp"
#include "core/pressure.hpp"
#include "core/refusals.hpp"
#include "core/tags.hpp"
#include "ranges/late_frees.hpp"
#include "tenure/pointer_allocator.hpp"

namespace tenure::pool {

class Core final : public PointerAllocator {
 public:
  Core(Pool& owner, Source& source, const PoolOptions& options);

  template <Key key>
  Block try_allocate_for(std::size_t size, Stream stream) {
    if (size - 1 >= max_request || fork_.inherited() || any_thread_has_tag()) [[unlikely]] {
      return allocate_unusual(size, stream, key);
    }
    return allocate_untagged<key>(size, stream);
  }

  // These return the size that was requested, or 0 on failure. An empty block gives 1.
  std::size_t free(void* pointer, Stream stream) noexcept override;
  std::size_t free(Block block, Stream stream) noexcept {
    if (kind_of(id_of(block)) == IdKind::cached) [[unlikely]] {
      return free_to_cache(block, stream);
    }
    return free_fast(block, stream, Key::token,
                     [&] { return space.heap.claim(id_of(block), block); });
  }

  void* try_allocate(std::size_t size, Stream stream) override;
  Block try_allocate_mapped(std::size_t size, Stream stream);
  std::size_t size_of(const void* pointer) const noexcept override;
  void mark_used(const void* pointer, Stream stream) override;
  void mark_used(Block block, Stream stream, Key key);
  Allocator& allocator() const noexcept override { return owner_; }

  // The lock of the slow paths. Unlocking works out what the fast paths may do next.
  void lock() noexcept;
  void unlock() noexcept;

  bool inherited() const noexcept { return fork_.inherited(); }  // from the parent of a fork
  void refuse_if_inherited() const;

  // The rest need the lock. This repeats an attempt while anything can be done about its failure.
  template <typename Attempt>
  bool retry(Guard& guard, std::size_t size, Attempt attempt) {
    Pressure below;
    const bool may_be_stacked = space.source.traits().page_size == 0;
    bool disturbed = false;
    for (int fruitless = 0;;) {
      const auto before = begin_attempt(!disturbed);
      if (may_be_stacked ? below.collect(attempt) : attempt()) {
        return true;
      }
      // If other threads got in during its driver calls, it is repeated with them kept out.
      disturbed = !disturbed && activity() != before;
      if (!disturbed && !caches.flush() && !reclaim() && !try_wait(guard) &&
          !relieve(guard, below) && !relieve(guard, size, fruitless)) {
        return false;
      }
    }
  }

  bool admit(std::size_t rounded, bool routed = false);
  bool reclaim();

  // Both unlock the pool meanwhile. The first waits for whatever blocked the latest attempt, if
  // that was marked by `latest_time`.
  bool try_wait(Guard& guard, std::uint64_t latest_time = unlimited);
  void wait(Guard& guard, const HostWait& what);
  bool is_waiting_for_device() const noexcept { return device_waits_ != 0; }

 private:
  template <Key key>
  Block allocate_untagged(std::size_t size, Stream stream) {
    Heap& heap = space.heap;
    if (caches.active()) [[unlikely]] {
      return allocate_from_cache(size, stream, key);
    }
    if (!heap.lock.try_lock_eagerly()) [[unlikely]] {
      return allocate_contended(size, stream, key);
    }
    const RangeId hole = heap.ranges.find(align_up(size, Pool::alignment));
    return hole == RangeAllocator::tail ? allocate_from<key>(RangeAllocator::tail, size, stream)
                                        : allocate_from_hole<key>(hole, size, stream);
  }

  // From here on they have the lock, and give it up. Work on holes is called, and not inlined, so
  // that work at the tail saves no registers: taking the lock waits for every earlier store.
  template <Key key>
  Block allocate_from(RangeId hole, std::size_t size, Stream stream) {
    if (!space.fits_fast_path(hole, align_up(size, Pool::alignment), fast_bounds_) ||
        !space.heap.prepared(key)) [[unlikely]] {
      return allocate_checked(hole, size, stream, key);
    }
    return hand_out(hole, size, key);
  }

  template <Key key>
  [[gnu::noinline, gnu::flatten]] Block allocate_from_hole(RangeId hole, std::size_t size,
                                                           Stream stream) {
    return allocate_from<key>(hole, size, stream);
  }

  Block hand_out(RangeId hole, std::size_t size, Key key) noexcept {
    const Block block = space.heap.allocate(hole, size, key);
    space.note_live(space.heap.live);
    Lock& lock = space.heap.lock;
    return key == Key::token ? lock.unlock_returning(block)
                             : Block{lock.unlock_returning(block.address)};
  }

  template <typename Claim>
  std::size_t free_fast(Block block, Stream stream, Key key, Claim claim) noexcept {
    Heap& heap = space.heap;
    if (!heap.lock.try_lock_eagerly()) [[unlikely]] {
      return free_contended(block, stream, key);
    }
    const RangeId id = fast_frees_ ? claim() : Heap::none;
    if (id == Heap::none) [[unlikely]] {
      return free_checked(block, stream, key);
    }
    if (LateFrees::worthwhile(heap.ranges)) {
      return free_among_many(id);
    }
    if (!heap.ranges.is_last(id)) {
      return free_among_holes(id);
    }
    const std::size_t size = heap.uncount(id);
    heap.ranges.free_last();
    return heap.lock.unlock_returning(size);
  }

  [[gnu::noinline]] Block allocate_checked(RangeId hole, std::size_t size, Stream stream, Key key);
  [[gnu::noinline]] Block allocate_among_streams(RangeId hole, std::size_t size, Stream stream,
                                                 Key key);
  [[gnu::noinline]] Block allocate_slow(std::size_t size, Stream stream, Key key,
                                        std::string_view tag);
  [[gnu::noinline]] std::size_t free_checked(Block block, Stream stream, Key key) noexcept;
  [[gnu::noinline]] std::size_t free_slow(Block block, Stream stream, Key key) noexcept;
  [[gnu::noinline]] std::size_t free_among_holes(RangeId id) noexcept;
  [[gnu::noinline]] std::size_t free_among_many(RangeId id) noexcept;

  // These are called without the lock.
  [[gnu::noinline]] Block allocate_unusual(std::size_t size, Stream stream, Key key);
  [[gnu::noinline]] Block allocate_from_cache(std::size_t size, Stream stream, Key key);
  [[gnu::noinline]] Block allocate_contended(std::size_t size, Stream stream, Key key);
  [[gnu::noinline]] std::size_t free_to_cache(Block block, Stream stream) noexcept;
  [[gnu::noinline]] std::size_t free_to_cache(Address address, Stream stream) noexcept;
  [[gnu::noinline]] std::size_t free_contended(Block block, Stream stream, Key key) noexcept;

  using Activity = std::pair<std::uint64_t, std::size_t>;  // requests, and live bytes
  Activity activity() const noexcept {
    return {space.heap.allocations + cached_requests_, space.heap.live};
  }
  Activity begin_attempt(bool let_others_in) noexcept;

  void enter_slow_path() noexcept;
  void set_bounds() noexcept;
  Block make_live(const Extent& extent, const Request& request, Key key, std::string_view tag);
  Block try_allocate_cached(std::size_t size, Stream stream, Key key);
  Block attempt_allocation(std::size_t size, Stream stream, Key key, std::string_view tag,
                           std::uint64_t since);
  bool relieve(Guard& guard, Pressure& below);
  bool relieve(Guard& guard, std::size_t size, int& fruitless);

  // What the fast paths touch comes first.
  ForkGuard fork_;
  Pool& owner_;
  int device_waits_ = 0;
  std::uint64_t cached_requests_ = 0;
  bool cached_allocations_ = false;  // during another thread's driver call
  alignas(128) Bounds fast_bounds_;
  bool fast_frees_ = false;
  bool checked_frees_ = false;  // these also mark their stream
  Bounds checked_bounds_;       // for a request that also asks the tracker, or the decay
  LateFrees late_frees_;        // the slow paths finish these first

 public:
  Space space;
  ThreadCaches caches{space};
  Features features;
  BlockTable blocks{space, features};
  std::uint64_t failed_allocations = 0;
  std::uint64_t invalid_frees = 0;
};

}  // namespace tenure::pool
