// The pool's fast path and its accounts. A request that a free range with memory behind it can
// serve is served here; all others go to the backing.
//
// All streams share the free ranges. Where a device queues work, `StreamOrder` makes that safe; if
// the host can write to that memory too, a freed range is held back until its work is done.
#pragma once

#include <algorithm>
#include <mutex>

#include "allocators/pool/backing.hpp"
#include "allocators/pool/placement.hpp"
#include "base/poison.hpp"
#include "core/busy_ranges.hpp"
#include "core/fork_guard.hpp"
#include "core/stream_order.hpp"
#include "os/lock.hpp"
#include "tenure/pool.hpp"

namespace tenure {

class Pool::State {
 public:
  State(std::shared_ptr<Source> source, PoolOptions options);
  ~State();

  Block try_allocate(std::size_t size, Stream stream) {
    if (size - 1 >= max_request || fork_.inherited()) [[unlikely]] {
      return refuse(size);
    }
    const std::lock_guard guard(lock_);
    return order_.queued() ? allocate_in_order(size, stream) : allocate(size);
  }

  bool free(Block block, Stream stream) noexcept {
    const RangeId id = pool::id_of(block);
    const std::lock_guard guard(lock_);
    if (!ranges_.is_taken(id, pool::tag_of(block)) || ranges_.range(id).offset != block.address)
        [[unlikely]] {
      return free_slowly(block, stream);
    }
    const std::size_t rounded = ranges_.range(id).size;
    live_ -= rounded - pool::padding_of(pool::tag_of(block));
    if (order_.queued() && !free_in_order(id, stream)) {
      return true;
    }
    poison_.apply(block.address, rounded);
    ranges_.free(id);
    return true;
  }

  std::size_t trim(std::size_t keep);
  void register_stream(Stream stream);
  void retire_stream(Stream stream);

  const Source& source() const noexcept { return *source_; }

  std::size_t capacity() const noexcept {
    return std::min({limit_, source_->meter().capacity(), max_request});
  }

  PoolStats stats() const;
  void check() const;
  OutOfMemory out_of_memory(std::size_t size) const;

 private:
  // No larger request can be served, and no sum of an address and a smaller one wraps.
  static constexpr std::size_t max_request = std::size_t{1} << 56;

  // Smaller holes are many, and which of them a block takes hardly changes which pages are free.
  static constexpr std::size_t sorted_from = 256 * KiB;

  Block hand_out(Block block, std::size_t size) noexcept {
    ++allocations_;
    live_ += size;
    peak_live_ = std::max(peak_live_, live_);
    poison_.lift(block.address, size);
    return block;
  }

  Block allocate(std::size_t size) {
    const std::size_t rounded = align_up(size, alignment);
    const RangeId hole = ranges_.find(rounded);
    const Address address = ranges_.range(hole).offset;
    const Address bound = hole == RangeAllocator::tail ? bounds_.in_tail : bounds_.in_hole;
    if (address + rounded > bound || !ranges_.prepared() ||
        pool::goes_to_far_end(ranges_, hole, rounded)) [[unlikely]] {
      return allocate_slowly(size);
    }
    const std::uint32_t tag = pool::make_tag(allocations_, rounded - size);
    const RangeId id = ranges_.take_front(hole, rounded, tag);
    return hand_out(pool::make_block(address, id, tag), size);
  }

  [[gnu::noinline]] Block allocate_in_order(std::size_t size, Stream stream);

  // False if the range has to be held back.
  [[gnu::noinline]] bool free_in_order(RangeId id, Stream stream) noexcept;
  [[gnu::noinline]] Block refuse(std::size_t size);
  [[gnu::noinline]] Block allocate_slowly(std::size_t size);
  [[gnu::noinline]] bool free_slowly(Block block, Stream stream) noexcept;

  // What the fast path touches comes first.
  mutable Lock lock_;
  ForkGuard fork_;
  Poison poison_;
  pool::Bounds bounds_;
  std::size_t live_ = 0;
  std::size_t peak_live_ = 0;  // since the last trim
  std::uint64_t allocations_ = 0;
  RangeAllocator ranges_{{}, sorted_from};
  StreamOrder order_;

  std::shared_ptr<Source> source_;
  std::size_t limit_;
  std::unique_ptr<pool::Backing> backing_;
  BusyRanges busy_{ranges_, source_->place()};
  std::size_t earlier_peak_live_ = 0;
  std::uint64_t failed_allocations_ = 0;
  std::uint64_t invalid_frees_ = 0;
};

}  // namespace tenure
