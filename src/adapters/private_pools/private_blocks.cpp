// The part of `PrivatePools` that allocates and frees blocks, and obtains segments for them.
#include <algorithm>
#include <utility>

#include "adapters/private_pools/private_pools.hpp"
#include "allocators/pool/policy/placement.hpp"
#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "base/undo.hpp"
#include "base/unlocked.hpp"
#include "core/refusals.hpp"

namespace tenure::adapters {
namespace {

// Enough that few pools need a second buffer, and so little that thousands of them fit.
std::size_t buffer_addresses(std::size_t needed, std::size_t capacity) noexcept {
  return align_up(std::min(std::max(16 * needed, 4 * GiB), std::max(needed, capacity)),
                  PrivatePool::page_size);
}

}  // namespace

PoolEntry* PrivatePools::select(Stream stream) {
  PoolEntry* const entry = scopes_.select(stream);
  if (entry == nullptr && scopes_.any_capture()) {
    abort_failed_captures();
  }
  return entry;
}

void PrivatePools::note_stream(Stream stream) {
  const Guard guard(lock_);
  if (const PoolEntry* const entry = select(stream)) {
    scopes_.notice_capture(*entry, stream);
  }
}

[[gnu::flatten]] std::optional<Range> PrivatePools::allocate(std::size_t size, Stream stream) {
  Guard guard(lock_);
  PoolEntry* const entry = select(stream);
  if (entry == nullptr) {
    return std::nullopt;
  }
  poll(*entry->memory);
  if (const std::optional<PrivatePool::Extent> extent =
          entry->memory->try_take_backed(size, stream)) [[likely]] {
    return make_live(guard, *extent, stream);
  }
  return allocate_slow(guard, *entry, size, stream);
}

Range PrivatePools::allocate_slow(Guard& guard, PoolEntry& entry, std::size_t size, Stream stream) {
  scopes_.notice_capture(entry, stream);
  const Range range = make_live(guard, obtain(guard, *entry.memory, size, stream), stream);
  succeeds([&] { notify(); });
  return range;
}

// Another thread may release the pool while the lock is given up.
PrivatePool::Extent PrivatePools::obtain(Guard& guard, PrivatePool& pool, std::size_t size,
                                         Stream stream) {
  ++pool.requests;
  const Undo done([&] { --pool.requests; });
  std::optional<PrivatePool::Extent> extent = pool.try_take(size, stream);
  if (!extent) {
    const std::size_t held = pool.held_bytes();
    const bool may_grow = !pool.allocator && !pool.no_split;
    PrivatePool::Segment segment = unlocked(guard, [&] {
      return may_grow ? make_buffer(size, held, stream) : make_lease(pool, size, stream);
    });
    pool.add(std::move(segment), size);
    extent = pool.try_take(size, stream);
  }
  const Range range = extent.value().range();
  if (PrivatePool::Segment* const segment = pool.find_short(range)) {
    const std::size_t end =
        align_up(range.end() - segment->addresses.offset, PrivatePool::page_size);
    Undo undo([&] { extent->free(); });
    unlocked(guard, [&] {
      const std::lock_guard slow_guard(slow_mutex_);
      segment->buffer->resize(std::max(end, segment->buffer->size()), stream);
    });
    undo.dismiss();
    segment->backed = std::max(segment->backed, end);
  }
  return *extent;
}

// Without virtual memory, leases serve instead.
PrivatePool::Segment PrivatePools::make_buffer(std::size_t size, std::size_t held, Stream stream) {
  const std::shared_ptr<Pool> pool = as_pool(allocator_);
  if (size > pool->capacity()) {
    throw pool->out_of_memory(size);
  }
  try {
    auto buffer =
        std::make_shared<GrowingBuffer>(pool, buffer_addresses(held + size, pool->capacity()));
    return {{buffer->address(), buffer->max_size()}, stream, 0, nullptr, buffer};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_configuration) {
      throw;
    }
  }
  return lease_from_pool(pool::storage_size_for(size), stream);
}

PrivatePool::Segment PrivatePools::make_lease(const PrivatePool& pool, std::size_t size,
                                              Stream stream) {
  if (!pool.allocator) {
    return lease_from_pool(size, stream);
  }
  // Such allocators are written for the sizes that PyTorch asks for.
  const std::size_t bytes = size <= max_request ? pool::storage_size_for(size) : 0;
  std::shared_ptr<void> lease = bytes != 0 ? pool.allocator(bytes) : nullptr;
  if (!lease) {
    throw OutOfMemory(ErrorCode::out_of_memory, "a MemPool's own allocator had no room for " +
                                                    format_size(std::max(size, bytes)));
  }
  return as_segment(std::move(lease), bytes, stream);
}

// It is freed only after a wait for the device, and its stream may be gone by then.
PrivatePool::Segment PrivatePools::lease_from_pool(std::size_t size, Stream stream) {
  const std::shared_ptr<Pool> pool = as_pool(allocator_);
  const Block block = pool->allocate(size, stream);
  return as_segment({block.pointer(), [pool, block](void*) { pool->free(block); }}, size, stream);
}

PrivatePool::Segment PrivatePools::as_segment(std::shared_ptr<void> lease, std::size_t size,
                                              Stream stream) noexcept {
  const auto address = reinterpret_cast<Address>(lease.get());
  return {{address, size}, stream, ++leases_, std::move(lease), nullptr, size};
}

// It gives up the lock.
Range PrivatePools::make_live(Guard& guard, PrivatePool::Extent extent, Stream stream) {
  const Range range = extent.range();
  Undo undo([&] { extent.free(); });
  blocks_.insert(range.offset, {extent, stream});
  undo.dismiss();
  any_block_.store(true, std::memory_order_relaxed);
  guard.unlock();
  if (recorder_) [[unlikely]] {
    recorder_.allocated(range.offset, range.size, stream);
  }
  return range;
}

std::optional<Range> PrivatePools::try_borrow(std::size_t size, Stream stream) {
  Guard guard(lock_);
  for (const auto& [id, entry] : pools_) {
    if (const auto extent =
            entry.lends ? entry.memory->try_take_backed(size, stream) : std::nullopt) {
      return make_live(guard, *extent, stream);
    }
  }
  return std::nullopt;
}

Range PrivatePools::allocate_at(Range range, Stream stream) {
  for (const bool has_waited : {false, true}) {
    if (has_waited) {
      wait_for_pending();
    }
    Guard guard(lock_);
    for (const auto& [id, entry] : pools_) {
      if (const auto extent = entry.memory->try_take_at(range, stream)) {
        return make_live(guard, *extent, stream);
      }
    }
  }
  throw Error(ErrorCode::not_found, "no private pool has " + format_size(range.size) + " free at " +
                                        to_hex(range.offset) + " for this stream");
}

// If the heap has no room to note the other streams, the bytes stay taken, which is safe.
[[gnu::flatten]] void PrivatePools::free(Address address) noexcept {
  const Guard guard(lock_);
  const std::optional<LiveBlock> block = blocks_.remove(address);
  if (!block) {
    return;
  }
  any_block_.store(blocks_.size() != 0, std::memory_order_relaxed);
  if (recorder_) [[unlikely]] {
    recorder_.freeing(address, block->stream);
  }
  if (other_users_.empty() || !other_users_.contains(address)) [[likely]] {
    block->extent.free();
    return;
  }
  succeeds([&] {
    block->extent.pool->free_after(block->extent,
                                   std::move(other_users_.extract(address).mapped()));
    poll(*block->extent.pool);
  });
}

bool PrivatePools::try_mark_used(Address address, Stream stream) {
  if (!any_scope() && !any_block_.load(std::memory_order_relaxed)) {
    return false;
  }
  const Guard guard(lock_);
  scopes_.select(stream);
  const std::optional<LiveBlock> block = blocks_.find(address);
  if (block && block->stream != stream) {
    std::vector<Stream>& users = other_users_[address];
    if (std::find(users.begin(), users.end(), stream) == users.end()) {
      users.push_back(stream);
    }
    if (recorder_) [[unlikely]] {
      recorder_.used(address, stream);
    }
  }
  return block.has_value();
}

}  // namespace tenure::adapters
