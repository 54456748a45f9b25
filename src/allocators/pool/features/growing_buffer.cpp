#include "tenure/growing_buffer.hpp"

#include <utility>

#include "allocators/pool/policy/page_runs.hpp"
#include "allocators/pool/state.hpp"
#include "base/invariant.hpp"
#include "base/text.hpp"
#include "core/page_count.hpp"
#include "core/registered_regions.hpp"

namespace tenure {
namespace pool {
namespace {

// The memory of a `GrowingBuffer`: the pages of its mapping, from the first up to its size, but for
// those that were discarded.
class GrowingRange final : public PrivateRange {
 public:
  using PrivateRange::PrivateRange;

  bool try_resize(std::size_t size, Stream stream, bool captured) {
    if (!discarded_.empty()) {
      throw Error(ErrorCode::invalid_configuration,
                  "a buffer cannot be resized once pages of it have been discarded");
    }
    require_changeable(size < live() && captured);
    StreamTracker& tracker = space().tracker;
    if (size < live()) {
      tracker.join(marks, tracker.mark(stream));
    } else if (size > live()) {
      // Earlier work may still use the bytes that come back, and the rest of the last page.
      const Consumer consumer = captured ? Consumer{} : tracker.consumer(stream);
      const StreamTracker::KeepConsumers kept(tracker);
      const std::size_t pages = divide_up(size, page_size());
      const std::size_t first = live() / page_size();
      if (!mapping->try_order({first, pages - first}, consumer) ||
          !marks.all([&](Mark mark) { return tracker.try_order(mark, consumer); }) ||
          !mapping->try_fill({needed_pages(), pages - needed_pages()}, consumer)) {
        return false;
      }
    }
    set_size(size);
    may_have_surplus = surplus_bytes() != 0;
    return true;
  }

  void discard(Range bytes, Stream stream, bool captured) {
    require_changeable(captured);
    const std::size_t first = divide_up(bytes.offset, page_size());
    if (const std::size_t end = bytes.end() / page_size(); first < end) {
      discarded_.push_back({first, end - first});
      normalise(discarded_);
      space().tracker.join(marks, space().tracker.mark(stream));
      set_size(size_);
      may_have_surplus = true;
    }
  }

  void close(Mark last_use) noexcept {
    space().tracker.join(marks, last_use);
    discarded_.clear();
    set_size(0);
    may_have_surplus = true;
    closed = true;
  }

  std::vector<Range> own_blocks() const override {
    std::vector<Range> parts;
    for (const PageRun run : subtract({{0, needed_pages()}}, discarded_)) {
      const std::size_t offset = run.first * page_size();
      parts.push_back(
          {mapping->base() + offset, std::min(run.count * page_size(), size_ - offset)});
    }
    return parts;
  }

  std::size_t surplus_bytes() const override {
    const std::size_t needed = needed_pages() - count_pages(discarded_);
    return saturating_subtract(held_bytes(), needed * page_size());
  }

  void drop_surplus() override {
    mapping->drop({needed_pages(), saturating_subtract(mapping->page_count(), needed_pages())});
    for (const PageRun run : discarded_) {
      mapping->drop(run);
    }
  }

  void check() const override {
    invariant(paused() || held_bytes() >= live(), "a buffer has its pages");
  }

 private:
  std::size_t needed_pages() const noexcept { return divide_up(size_, page_size()); }

  void require_changeable(bool shrinks_in_capture) const {
    if (paused()) {
      throw Error(ErrorCode::invalid_configuration,
                  "a buffer cannot be resized while its tag, " + quote(tag) + ", is paused");
    }
    if (shrinks_in_capture) {
      throw Error(
          ErrorCode::operation_failed,
          "a buffer cannot shrink on a stream that is capturing: the graph needs its pages");
    }
  }

  void set_size(std::size_t size) noexcept {
    size_ = size;
    set_live(size - count_pages(discarded_) * page_size());
    live_blocks = size != 0 ? 1 : 0;
  }

  std::size_t size_ = 0;
  std::vector<PageRun> discarded_;
};

// A registration would go on using the pages, which the pool hands to others.
void refuse_if_registered(Range dropped, const std::string& action) {
  if (const std::optional<Region> region = RegisteredRegion::find(dropped)) {
    throw Error(ErrorCode::already_registered,
                "a buffer cannot " + action + ": " + to_string(*region) + " are registered");
  }
}

}  // namespace
}  // namespace pool

using pool::GrowingRange;

GrowingBuffer::GrowingBuffer(std::shared_ptr<Pool> pool, std::size_t max_size)
    : pool_(as_pool(std::move(pool))), max_size_(max_size) {
  Pool::State& state = *pool_->state_;
  state.core.refuse_if_inherited();
  const std::size_t page_size = state.source->traits().page_size;
  if (page_size == 0) {
    throw Error(ErrorCode::invalid_configuration,
                pool_->name() + " has no virtual memory, so a buffer cannot grow in it");
  }
  if (max_size == 0) {
    throw Error(ErrorCode::invalid_argument, "a growing buffer needs a largest size above 0");
  }
  const pool::Guard guard(state.core);
  pool::refuse_if_frozen(state.core, "reserve addresses");
  auto range = std::make_unique<GrowingRange>(state.core.space, current_tag());
  if (max_size <= max_request) {
    range->mapping = pool::AliasMapping::try_open(state.core.space, divide_up(max_size, page_size));
  }
  if (!range->mapping) {
    throw OutOfMemory(ErrorCode::out_of_memory,
                      pool_->name() + " cannot reserve " + format_size(max_size) + " of addresses");
  }
  address_ = range->mapping->base();
  id_ = state.private_ranges.add(std::move(range));
}

GrowingBuffer::~GrowingBuffer() {
  Pool::State& state = *pool_->state_;
  pool::Guard guard(state.core);
  GrowingRange& range = *state.private_ranges.find<GrowingRange>(id_);
  const bool in_use = range.live() != 0 && !range.paused();
  range.close(in_use ? state.core.space.tracker.mark_device() : Mark{});
  state.private_ranges.collect_surplus(guard, in_use);
}

bool GrowingBuffer::try_resize(std::size_t size, Stream stream) {
  if (size > max_size_) {
    throw Error(ErrorCode::out_of_bounds, "a buffer of at most " + std::to_string(max_size_) +
                                              " bytes cannot grow to " + std::to_string(size));
  }
  Pool::State& state = *pool_->state_;
  pool::Core& core = state.core;
  core.refuse_if_inherited();
  if (size < size_) {
    pool::refuse_if_registered({address_ + size, size_ - size}, "shrink to " + format_size(size));
  }
  pool::Guard guard(core);
  GrowingRange& range = *state.private_ranges.find<GrowingRange>(id_);
  const bool resized = core.retry(guard, saturating_subtract(size, size_), [&] {
    if (!range.paused() && size > range.held_bytes()) {
      state.private_ranges.growing = &range;
      const Undo done([&] { state.private_ranges.growing = nullptr; });
      core.caches.flush();
      core.reclaim();
      if (!core.admit(0)) {
        return false;
      }
    }
    return range.try_resize(size, stream, state.graphs.route(stream) != nullptr);
  });
  core.failed_allocations += resized ? 0 : 1;
  core.caches.note_live();
  if (size <= size_ && range.may_have_surplus) {
    state.private_ranges.collect_surplus(guard);
  }
  size_ = range.live();
  return resized;
}

void GrowingBuffer::discard(std::size_t offset, std::size_t size, Stream stream) {
  const Region bytes = region().subregion(offset, size);
  Pool::State& state = *pool_->state_;
  state.core.refuse_if_inherited();
  pool::refuse_if_registered({bytes.address, size}, "discard " + format_size(size));
  pool::Guard guard(state.core);
  state.private_ranges.find<GrowingRange>(id_)->discard({offset, size}, stream,
                                                        state.graphs.route(stream) != nullptr);
  state.private_ranges.collect_surplus(guard);
}

void GrowingBuffer::resize(std::size_t size, Stream stream) {
  if (!try_resize(size, stream)) {
    throw pool_->out_of_memory(size - size_);
  }
}

}  // namespace tenure
