#include "allocators/pool/pool_state.hpp"

#include <sstream>
#include <utility>

#include "base/invariant.hpp"
#include "base/undo.hpp"

namespace tenure {

using namespace pool;

namespace {

constexpr std::size_t busy_allowance = 64 * MiB;
static_assert(BusyRanges::tag == piece_tag);

}  // namespace

Pool::State::State(std::shared_ptr<Source> source, PoolOptions options)
    : fork_(source->place().survives_fork()),
      poison_(source->place().host_accessible()),
      order_(source->place()),
      source_(std::move(source)),
      limit_(options.limit),
      backing_((source_->traits().page_size != 0 ? make_paged_backing : make_storage_backing)(
          {*source_, ranges_, order_, limit_})) {}

Pool::State::~State() {
  busy_.wait_for_all();
  order_.wait_for_frees();
  if (live_ != 0) {
    wait_out(source_->place());
  }
}

std::size_t Pool::State::trim(std::size_t keep) {
  if (fork_.inherited()) {
    return 0;  // the memory is the parent's
  }
  const std::lock_guard guard(lock_);
  const std::size_t before = backing_->reserved();
  if (before > keep) {
    busy_.wait_for_all();
  }
  backing_->trim(keep);
  bounds_ = backing_->bounds();
  if (keep == 0) {
    source_->flush();
  }
  if (backing_->reserved() < before) {
    // What comes next is sized by its own peak, not by the one whose memory just went back.
    earlier_peak_live_ = std::max(earlier_peak_live_, std::exchange(peak_live_, live_));
  }
  return before - backing_->reserved();
}

void Pool::State::register_stream(Stream stream) {
  const std::lock_guard guard(lock_);
  order_.register_stream(stream);
}

void Pool::State::retire_stream(Stream stream) {
  const std::lock_guard guard(lock_);
  order_.retire_stream(stream);
}

PoolStats Pool::State::stats() const {
  const std::lock_guard guard(lock_);
  PoolStats stats;
  stats.live_bytes = live_;
  stats.peak_live_bytes = std::max(peak_live_, earlier_peak_live_);
  stats.driver_calls = source_->driver_calls();
  stats.allocations = allocations_;
  stats.failed_allocations = failed_allocations_;
  stats.invalid_frees = invalid_frees_;
  backing_->report(stats);
  return stats;
}

void Pool::State::check() const {
  const std::lock_guard guard(lock_);
  ranges_.check();
  std::size_t live = backing_->check();
  ranges_.visit_taken([&](Range range, std::uint32_t tag) {
    invariant(range.offset % alignment == 0, "blocks are aligned");
    live += tag != piece_tag ? range.size - padding_of(tag) : 0;
  });
  invariant(live == live_, "the live bytes are those of the live blocks");
  invariant(live_ <= backing_->reserved(), "live bytes are reserved");
}

OutOfMemory Pool::State::out_of_memory(std::size_t size) const {
  const std::lock_guard guard(lock_);
  const std::size_t step = std::max(source_->traits().page_size, alignment);
  std::pair<std::size_t, const char*> most{limit_, "limit"};
  for (const auto& bound : {std::pair(source_->meter().capacity(), "source's capacity"),
                            std::pair(backing_->address_space(), "address space")}) {
    most = align_down(bound.first, step) < align_down(most.first, step) ? bound : most;
  }
  const std::size_t reserved = backing_->reserved();
  const bool never = size > align_down(most.first, step) || size > max_request;
  const ErrorCode code = never ? ErrorCode::too_large : ErrorCode::out_of_memory;
  std::ostringstream text;
  text << code << ": pool(" << source_->name() << ") cannot allocate " << format_size(size)
       << ". Its " << most.second << " is " << format_size(most.first) << ", taken in steps of "
       << format_size(step) << "; " << format_size(live_) << " are live, "
       << format_size(reserved - backing_->releasable() - live_)
       << " are free but share pages with live blocks, and " << format_size(reserved)
       << " are reserved in all";
  if (!never && reserved + align_up(size, step) <= most.first) {
    text << ". The source had no more to give";
  }
  return {code, text.str()};
}

Block Pool::State::allocate_in_order(std::size_t size, Stream stream) {
  if (order_.host_writes()) {
    busy_.collect();
  } else {
    order_.before_use(stream);
  }
  return allocate(size);
}

bool Pool::State::free_in_order(RangeId id, Stream stream) noexcept {
  if (order_.host_writes()) {
    busy_.add(id, order_.fence_at_free(stream));
    return false;
  }
  order_.note_free(stream);
  return true;
}

Block Pool::State::refuse(std::size_t size) {
  if (size == 0) {
    return {};
  }
  if (fork_.inherited()) {
    throw ForkGuard::refusal("pool(" + source_->name() + ")");
  }
  const std::lock_guard guard(lock_);
  ++failed_allocations_;
  return {};
}

Block Pool::State::allocate_slowly(std::size_t size) {
  const std::size_t rounded = align_up(size, alignment);
  const Undo refresh([&] { bounds_ = backing_->bounds(); });  // on every way out
  const Request request{.size = rounded,
                        .tag = make_tag(allocations_, rounded - size),
                        .peak_live = std::max(peak_live_, live_ + size),
                        .serial = allocations_};
  // Memory that is merely busy is worth a wait once the pool holds twice its live peak.
  if (backing_->reserved() / 2 > request.peak_live + busy_allowance) {
    busy_.wait_for_all();
  }
  Block block = backing_->try_place(request);
  if (!block && busy_.wait_for_all()) {
    block = backing_->try_place(request);
  }
  if (!block) {
    ++failed_allocations_;
    return {};
  }
  return hand_out(block, size);
}

bool Pool::State::free_slowly(Block block, Stream stream) noexcept {
  if (block == Block{}) {
    return true;
  }
  const std::size_t rounded = backing_->free_stitched(block);
  if (rounded == 0) {
    ++invalid_frees_;
    return false;
  }
  live_ -= rounded - padding_of(tag_of(block));
  poison_.apply(block.address, rounded);
  order_.note_free(stream);
  return true;
}

}  // namespace tenure
