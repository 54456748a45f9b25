// The part of `TorchDevice` that is on no hot path: pools, limits, statistics and snapshots.
#include <algorithm>
#include <mutex>
#include <utility>

#include "adapters/ipc/shared_blocks.hpp"
#include "adapters/torch_cuda/torch_device.hpp"
#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "base/undo.hpp"
#include "storage/cuda/gpu.hpp"

namespace tenure::adapters {

std::vector<TorchBlockInfo> TorchDevice::blocks_on_gpu() {
  std::vector<TorchBlockInfo> all;
  std::unique_lock guard(lock_);
  all.reserve(blocks_.size());
  blocks_.visit([&](Address address, const LiveBlock& block) {
    if (!block.is_far) {
      all.push_back(block.info(reinterpret_cast<void*>(address)));
    }
  });
  guard.unlock();
  std::sort(all.begin(), all.end(),
            [](const auto& a, const auto& b) { return range_of(a).offset < range_of(b).offset; });
  return all;
}

std::optional<TorchBlockInfo> TorchDevice::find_block(const void* pointer) {
  std::optional<TorchBlockInfo> found;
  if (const std::optional<LiveBlock> block = find(pointer)) {
    found = block->info(pointer);
  } else {
    const std::lock_guard guard(lock_);
    blocks_.visit([&](Address address, const LiveBlock& each) {
      if (reinterpret_cast<Address>(pointer) - address < each.size()) {
        found = each.info(reinterpret_cast<void*>(address));
      }
    });
  }
  if (found) {
    const std::lock_guard guard(tracer_);
    found->context = tracer_.context_of(found->pointer);
  }
  return found;
}

Region TorchDevice::base_allocation(const void* pointer) {
  if (const std::optional<Range> lease = pools().lease_at(reinterpret_cast<Address>(pointer))) {
    return {policy().place(), lease->offset, lease->size};
  }
  return as_pool(allocator_.allocator())->backing_of(pointer).region;
}

// The pool can stitch its free handles into one block, or exchange them for new memory.
std::size_t TorchDevice::largest_free_block() {
  const Stats stats = policy().stats();
  std::size_t used = stats.live_bytes;
  if (const auto* const pool = dynamic_cast<const Pool*>(&policy())) {
    const PoolStats figures = pool->pool_stats();
    used += figures.graph_bytes + figures.rounding_bytes;
  }
  const std::size_t within_reach = std::min(
      stats.reserved_bytes + cuda::Gpu::at(allocator_.device()).free_memory(), policy().capacity());
  return std::min(align_down(saturating_subtract(within_reach, used), PrivatePool::page_size),
                  policy().largest_request());
}

void TorchDevice::set_memory_fraction(double fraction) {
  const auto memory = static_cast<double>(cuda::Gpu::at(allocator_.device()).total_memory());
  sample();
  allocator_.set_limit(fraction < 1 ? static_cast<std::size_t>(fraction * memory) : unlimited);
  memory_fraction_ = fraction;
  segments_changed();
}

void TorchDevice::empty_cache(PoolId pool) {
  {
    const std::unique_lock guard = sample();
    statistics_.events.device_waits += pool == default_pool ? 1 : 0;
  }
  if (pool == default_pool) {
    allocator_.trim();
    segments_changed();
  } else {
    succeeds([&] { pools().give_back_surplus(pool); });  // for a MemPool's destructor
  }
}

void TorchDevice::retain_pool(PoolId pool, SegmentAllocator allocator) {
  pools().retain(pool, allocator ? allocator_.adopt(std::move(allocator)) : nullptr);
}

// A graph's filter accepts no stream until its capture has begun, which is after this call. Only
// after a conditional node is its scope opened in mid-capture.
void TorchDevice::begin_scope(PoolId pool, StreamFilter filter, void* raw_stream) {
  const Stream stream = Stream::from_pointer(raw_stream);
  const bool is_for_graph = !cuda::is_default_stream(stream) && !filter_accepts(filter, stream);
  pools().begin_scope(pool, {std::move(filter), is_for_graph ? std::optional(stream) : std::nullopt,
                             shim_.newest_scope_wins});
  if (!is_for_graph && !cuda::is_default_stream(stream)) {
    succeeds([&] { pools().note_stream(stream); });
  }
}

std::vector<TorchBlockInfo> TorchDevice::pool_blocks(PoolId pool) {
  std::vector<TorchBlockInfo> found;
  for (const Address address : pools().live_blocks(pool)) {
    const auto* const pointer = reinterpret_cast<const void*>(address);
    if (const std::optional<LiveBlock> block = find(pointer)) {
      found.push_back(block->info(pointer));
    }
  }
  return found;
}

// The tracer's lock keeps the samples of several threads in order.
std::unique_lock<Lock> TorchDevice::sample() {
  const std::lock_guard tracer_guard(tracer_);
  const Stats pool = policy().stats();
  const std::vector<SegmentSummary> segments = pools().segments();
  std::unique_lock guard(lock_);
  statistics_.sample(pool, segments);
  return guard;
}

TorchStats TorchDevice::stats() {
  const std::unique_lock guard = sample();
  return statistics_.read();
}

void TorchDevice::reset_peaks() {
  const std::unique_lock guard = sample();
  statistics_.reset_peaks();
}

void TorchDevice::reset_totals() {
  const std::unique_lock guard = sample();
  statistics_.reset_totals();
}

void TorchDevice::segments_changed() {
  sample();
  const TorchContext context = tracer_.gather_context(true);
  const std::lock_guard guard(tracer_);
  tracer_.update_segments(context);
}

void TorchDevice::set_tracing(bool on) {
  const std::lock_guard guard(tracer_);
  on ? tracer_.turn_on(blocks_on_gpu()) : tracer_.turn_off();
}

std::vector<TorchSegmentInfo> TorchDevice::snapshot(const std::function<void()>& copy_history) {
  const std::lock_guard guard(tracer_);
  return tracer_.snapshot(blocks_on_gpu(), copy_history);
}

std::pair<std::string, std::ptrdiff_t> TorchDevice::share(const void* pointer) {
  const std::optional<LiveBlock> block = find(pointer);
  if (!block) {
    throw Error(ErrorCode::not_found,
                "invalid device pointer: " + to_hex(reinterpret_cast<Address>(pointer)));
  }
  if (block->is_far) {
    throw Error(ErrorCode::not_accessible,
                "this tensor was offloaded and can no longer move, so other processes cannot map "
                "it; send a clone(), or raise the limit");
  }
  SharedBlock shared = share_block(allocator_.device(), pointer, block->size());
  return {std::move(shared.handle), shared.offset};
}

}  // namespace tenure::adapters
