#include "adapters/torch_cuda/tracer.hpp"

#include <algorithm>
#include <utility>

namespace tenure::adapters {

void Tracer::record(TorchEvent event) const {
  if (is_on()) {
    event.device = device_;
    shim_.record(event);
  }
}

SegmentMap::Listener Tracer::listener(TorchContext context) const {
  return [this, context = std::move(context)](TorchEvent event) {
    event.context = context;
    record(std::move(event));
  };
}

void Tracer::update_segments(std::span<const TorchBlockInfo> live_blocks) {
  std::vector<Range> ranges(live_blocks.size());
  std::transform(live_blocks.begin(), live_blocks.end(), ranges.begin(), range_of);
  segments_.update(ranges, listener(nullptr));
}

void Tracer::turn_on(std::span<const TorchBlockInfo> live_blocks) {
  update_segments(live_blocks);
  is_on_ = true;
}

void Tracer::arrived(const TorchBlockInfo& block, bool is_far) {
  if (block.context) {
    contexts_[block.pointer] = block.context;
  }
  if (is_on() && !is_far) {
    const Range range = range_of(block);
    segments_.cover(range, listener(block.context));
    record({TorchEvent::alloc, 0, range.offset, block.requested, block.stream,
            segments_.pool_at(range.offset), block.context});
  }
}

// The pool does not say when other streams are done with a block, so both events come at once.
TorchContext Tracer::leaving(const TorchBlockInfo& block, bool is_far) {
  TorchContext earlier = take_context(block.pointer);
  if (is_on() && !is_far) {
    const Address address = range_of(block).offset;
    for (const auto action : {TorchEvent::free_requested, TorchEvent::free_completed}) {
      record({action, 0, address, block.requested, block.stream, segments_.pool_at(address),
              block.context ? block.context : earlier});
    }
  }
  return earlier;
}

TorchContext Tracer::take_context(const void* pointer) noexcept {
  const auto kept = contexts_.extract(pointer);
  return kept ? std::move(kept.mapped()) : nullptr;
}

TorchContext Tracer::context_of(const void* pointer) const {
  const auto kept = contexts_.find(pointer);
  return kept != contexts_.end() ? kept->second : nullptr;
}

void Tracer::ran_out(std::size_t size, void* stream, std::size_t device_free,
                     TorchContext context) {
  update_segments(context);
  record({TorchEvent::oom, 0, device_free, size, stream, default_pool, std::move(context)});
}

void Tracer::update_segments(const TorchContext& context) {
  if (is_on()) {
    segments_.update(listener(context));
  }
}

std::vector<TorchSegmentInfo> Tracer::snapshot(std::vector<TorchBlockInfo> live_blocks,
                                               const std::function<void()>& copy_history) {
  update_segments(live_blocks);
  copy_history();

  std::vector<TorchSegmentInfo> segments = segments_.segments();
  auto segment = segments.begin();
  std::size_t live_bytes = 0;
  for (TorchBlockInfo& block : live_blocks) {
    while (segment->address + segment->size <= range_of(block).offset) {
      ++segment;
    }
    live_bytes += block.size;
    block.context = context_of(block.pointer);
    segment->blocks.push_back(std::move(block));
  }
  record({TorchEvent::snapshot, 0, 0, live_bytes, nullptr, default_pool, nullptr});
  return segments;
}

}  // namespace tenure::adapters
