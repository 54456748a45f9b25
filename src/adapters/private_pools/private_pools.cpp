// The pools' uses and scopes, and the giving back of their memory.
#include "adapters/private_pools/private_pools.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/undo.hpp"
#include "core/device.hpp"

namespace tenure::adapters {

PrivatePools::PrivatePools(std::shared_ptr<Allocator> allocator, FrameworkStreams& streams)
    : allocator_(std::move(allocator)), recorder_(*allocator_), scopes_(allocator_, streams) {}

PoolEntry& PrivatePools::require(PoolId id) {
  const auto entry = pools_.find(id);
  if (entry == pools_.end()) {
    throw Error(ErrorCode::not_found, "there is no memory pool (" + std::to_string(id.first) +
                                          ", " + std::to_string(id.second) + ") on this device");
  }
  return entry->second;
}

PoolEntry& PrivatePools::find_or_add(PoolId id, SegmentAllocator allocator) {
  if (const auto entry = pools_.find(id); entry != pools_.end()) {
    return entry->second;
  }
  if (dynamic_cast<const Pool*>(&allocator_->policy()) == nullptr) {
    throw Error(ErrorCode::invalid_configuration,
                allocator_->name() + " is not a pool, which graphs and MemPools need");
  }
  return pools_[id] = {std::make_shared<PrivatePool>(id, std::move(allocator))};
}

void PrivatePools::retain(PoolId id, SegmentAllocator allocator) {
  const Guard guard(lock_);
  ++find_or_add(id, std::move(allocator)).uses;
}

void PrivatePools::release(PoolId id) {
  const Guard guard(lock_);
  const auto entry = pools_.find(id);
  if (entry == pools_.end() || --entry->second.uses > 0) {
    return;
  }
  scopes_.end(entry->second);
  retire(entry->second);
  pools_.erase(entry);
}

void PrivatePools::retire(PoolEntry& entry) {
  released_.push_back(entry);
  any_newly_released_ = true;
}

int PrivatePools::use_count(PoolId id) {
  const Guard guard(lock_);
  const auto entry = pools_.find(id);
  return entry != pools_.end() ? entry->second.uses : 0;
}

void PrivatePools::set_lends(PoolId id, bool lends) {
  const Guard guard(lock_);
  if (lends || pools_.contains(id)) {  // PyTorch turns it off as it destroys a pool
    require(id).lends = lends;
    any_lender_ = any_lender_ || lends;
  }
}

void PrivatePools::set_no_split(PoolId id) {
  const Guard guard(lock_);
  require(id).memory->no_split = true;
}

std::vector<Address> PrivatePools::live_blocks(PoolId id) {
  const Guard guard(lock_);
  const PrivatePool* const pool = require(id).memory.get();
  std::vector<Address> addresses;
  blocks_.visit([&](Address address, const LiveBlock& block) {
    if (block.extent.pool == pool) {
      addresses.push_back(address);
    }
  });
  std::sort(addresses.begin(), addresses.end());
  return addresses;
}

void PrivatePools::begin_scope(PoolId id, ScopeOptions options) {
  const std::lock_guard slow_guard(slow_mutex_);
  const Guard guard(lock_);
  abort_failed_captures();
  PoolEntry& entry = find_or_add(id, {});
  Undo undo([&] { std::erase_if(pools_, [](const auto& each) { return each.second.uses == 0; }); });
  poll(*entry.memory);
  scopes_.begin(entry, std::move(options));
  undo.dismiss();
  ++entry.uses;
}

void PrivatePools::end_scope(PoolId id) {
  const Guard guard(lock_);
  if (const auto entry = pools_.find(id); entry != pools_.end()) {
    scopes_.end(entry->second);
    entry->second.has_served = true;
    poll(*entry->second.memory);
  }
}

// The use stays counted, since the framework may yet release it.
void PrivatePools::abort_failed_captures() {
  for (PoolEntry* const entry : scopes_.abort_failed_captures()) {
    if (entry->uses == 1 && !entry->has_served) {
      auto fresh = std::make_shared<PrivatePool>(entry->memory->id, SegmentAllocator());
      retire(*entry);
      entry->memory = std::move(fresh);
      entry->holds = nullptr;
    }
  }
}

void PrivatePools::poll(PrivatePool& pool) {
  if (pool.has_pending() && !scopes_.any_capture()) [[unlikely]] {
    pool.poll(allocator_->place());
  }
}

bool PrivatePools::reclaim() {
  wait_for_pending();
  return give_back_surplus();
}

void PrivatePools::wait_for_pending() {
  const std::lock_guard slow_guard(slow_mutex_);
  Guard guard(lock_);
  abort_failed_captures();
  if (scopes_.any_capture()) {
    return;
  }
  std::vector<Fence> fences;
  for (const auto& [id, entry] : pools_) {
    poll(*entry.memory);
    entry.memory->list_pending(fences);
  }
  guard.unlock();
  for (const Fence& fence : fences) {
    fence.synchronize();
  }
  guard.lock();
  for (const auto& [id, entry] : pools_) {
    poll(*entry.memory);
  }
}

// The surplus is set apart before the wait, since queued work may use a block that is freed later.
bool PrivatePools::give_back_surplus(std::optional<PoolId> only) {
  std::vector<PoolEntry> retired;
  PrivatePool::Surplus surplus;
  {
    const std::lock_guard slow_guard(slow_mutex_);
    Guard guard(lock_);
    if (released_.empty() || scopes_.any_capture()) {
      return false;
    }
    retired = released_;
    bool has_any = false;
    bool any_left = false;
    std::vector<Fence> last_uses;
    for (PoolEntry& entry : released_) {
      if (entry.memory->requests != 0 || entry.memory->id != only.value_or(entry.memory->id)) {
        any_left = true;
        continue;
      }
      const std::size_t held = entry.memory->held_bytes();
      poll(*entry.memory);
      entry.memory->list_pending(last_uses);
      entry.memory->take_surplus(surplus);
      has_any |= std::exchange(entry.holds, nullptr) || entry.memory->held_bytes() != held;
    }
    any_newly_released_ = any_newly_released_ && any_left;
    std::erase_if(released_, [](const PoolEntry& entry) {
      return entry.memory->empty() && !entry.holds && entry.memory->requests == 0;
    });
    guard.unlock();
    if (!has_any && surplus.segments.empty()) {
      return false;
    }
    has_given_back_ = true;
    wait_out(allocator_->place(), last_uses);
    for (const auto& [buffer, hole] : surplus.holes) {
      buffer->discard(hole.offset, hole.size);
    }
    surplus.holes.clear();
    for (PrivatePool::Segment& segment : surplus.segments) {
      segment.buffer = nullptr;
    }
    for (PoolEntry& entry : retired) {
      entry.holds = nullptr;
    }
  }
  notify();
  return true;  // and the leases go
}

void PrivatePools::notify() {
  if (SegmentObserver* const observer = observer_) {
    observer->segments_changed();
  }
}

template <typename Visitor>
void PrivatePools::for_each_pool(Visitor visit) {
  const Guard guard(lock_);
  for (const auto& [id, entry] : pools_) {
    visit(*entry.memory);
  }
  for (const PoolEntry& entry : released_) {
    visit(*entry.memory);
  }
}

std::optional<Range> PrivatePools::lease_at(Address address) {
  std::optional<Range> lease;
  for_each_pool([&](const PrivatePool& pool) {
    if (const PrivatePool::Segment* segment = pool.find(address); segment && segment->lease) {
      lease = segment->addresses;
    }
  });
  return lease;
}

std::vector<SegmentSummary> PrivatePools::segments() {
  std::vector<SegmentSummary> summaries;
  for_each_pool([&](const PrivatePool& pool) { pool.summarise(summaries); });
  return summaries;
}

std::size_t PrivatePools::free_bytes() {
  std::size_t held = 0;
  for_each_pool([&](const PrivatePool& pool) { held += pool.allocator ? 0 : pool.held_bytes(); });
  std::size_t live = 0;
  const Guard guard(lock_);
  blocks_.visit([&](Address, const LiveBlock& block) {
    live += block.extent.pool->allocator ? 0 : block.extent.range().size;
  });
  return saturating_subtract(held, live);
}

}  // namespace tenure::adapters
