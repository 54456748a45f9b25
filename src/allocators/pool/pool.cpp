// The pool's fast path and its accounts. A request that a free range with memory behind it can
// serve never leaves this file; all others go to the backing.
//
// All streams share the free ranges. Where a device queues work, `StreamOrder` makes that safe; if
// the host can write to that memory too, a freed range is held back until its work is done.
#include "tenure/pool.hpp"

#include <algorithm>
#include <bit>
#include <mutex>
#include <sstream>
#include <utility>

#include "allocators/pool/backing.hpp"
#include "allocators/pool/placement.hpp"
#include "base/invariant.hpp"
#include "base/poison.hpp"
#include "base/undo.hpp"
#include "core/busy_ranges.hpp"
#include "core/named_stats.hpp"
#include "core/stream_order.hpp"
#include "os/lock.hpp"

namespace tenure {

using namespace pool;

namespace {

// No larger request can be served, and no sum of an address and a smaller one wraps.
constexpr std::size_t max_request = std::size_t{1} << 56;

// Smaller holes are many, and which of them a block takes hardly changes which pages are free.
constexpr std::size_t sorted_from = 256 * KiB;

constexpr std::size_t busy_allowance = 64 * MiB;
static_assert(BusyRanges::tag == piece_tag);

std::shared_ptr<Source> checked(std::shared_ptr<Source> source) {
  if (!source) {
    throw Error(ErrorCode::invalid_argument, "a pool needs a source");
  }
  if (source->place().read_only()) {
    throw Error(ErrorCode::invalid_configuration,
                "a pool cannot use " + source->name() + ", which is read-only");
  }
  const std::size_t page_size = source->traits().page_size;
  if (page_size != 0 && (!std::has_single_bit(page_size) || page_size < Pool::alignment)) {
    throw Error(ErrorCode::invalid_configuration,
                "a pool cannot use pages of " + std::to_string(page_size) + " bytes");
  }
  return source;
}

}  // namespace

class Pool::State {
 public:
  State(std::shared_ptr<Source> source, PoolOptions options)
      : last_fork_depth_(source->place().survives_fork() ? ~std::uint32_t{0} : fork_depth()),
        poison_(source->place().host_accessible()),
        order_(source->place()),
        source_(std::move(source)),
        limit_(options.limit),
        backing_((source_->traits().page_size != 0 ? make_paged_backing : make_storage_backing)(
            {*source_, ranges_, order_, limit_})) {}

  ~State() {
    busy_.wait_for_all();
    order_.wait_for_frees();
    if (live_ != 0) {
      wait_out(source_->place());
    }
  }

  Block try_allocate(std::size_t size, Stream stream) {
    if (size - 1 >= max_request || fork_depth() > last_fork_depth_) [[unlikely]] {
      return refuse(size);
    }
    const std::lock_guard guard(lock_);
    return order_.queued() ? allocate_in_order(size, stream) : allocate(size);
  }

  bool free(Block block, Stream stream) noexcept {
    const RangeId id = id_of(block);
    const std::lock_guard guard(lock_);
    if (!ranges_.is_taken(id, tag_of(block)) || ranges_.range(id).offset != block.address)
        [[unlikely]] {
      return free_slowly(block, stream);
    }
    const std::size_t rounded = ranges_.range(id).size;
    live_ -= rounded - padding_of(tag_of(block));
    if (order_.queued() && !free_in_order(id, stream)) {
      return true;
    }
    poison_.apply(block.address, rounded);
    ranges_.free(id);
    return true;
  }

  std::size_t trim(std::size_t keep) {
    if (fork_depth() > last_fork_depth_) {
      return 0;  // the memory is the parent's
    }
    const std::lock_guard guard(lock_);
    const std::size_t before = backing_->reserved();
    if (before > keep) {
      busy_.wait_for_all();
    }
    backing_->trim(keep);
    bounds_ = backing_->bounds();
    if (backing_->reserved() < before) {
      // What comes next is sized by its own peak, not by the one whose memory just went back.
      earlier_peak_live_ = std::max(earlier_peak_live_, std::exchange(peak_live_, live_));
    }
    return before - backing_->reserved();
  }

  void register_stream(Stream stream) {
    const std::lock_guard guard(lock_);
    order_.register_stream(stream);
  }

  void retire_stream(Stream stream) {
    const std::lock_guard guard(lock_);
    order_.retire_stream(stream);
  }

  const Source& source() const noexcept { return *source_; }

  std::size_t capacity() const noexcept {
    return std::min({limit_, source_->meter().capacity(), max_request});
  }

  PoolStats stats() const {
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

  void check() const {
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

  OutOfMemory out_of_memory(std::size_t size) const {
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

 private:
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
    if (address + rounded > bound || !ranges_.prepared() || goes_to_far_end(ranges_, hole, rounded))
        [[unlikely]] {
      return allocate_slowly(size);
    }
    const std::uint32_t tag = make_tag(allocations_, rounded - size);
    const RangeId id = ranges_.take_front(hole, rounded, tag);
    return hand_out(make_block(address, id, tag), size);
  }

  [[gnu::noinline, gnu::flatten]] Block allocate_in_order(std::size_t size, Stream stream) {
    if (order_.host_writes()) {
      busy_.collect();
    } else {
      order_.before_use(stream);
    }
    return allocate(size);
  }

  // False if the range has to be held back.
  [[gnu::noinline]] bool free_in_order(RangeId id, Stream stream) noexcept {
    if (order_.host_writes()) {
      busy_.add(id, order_.fence_at_free(stream));
      return false;
    }
    order_.note_free(stream);
    return true;
  }

  [[gnu::noinline]] Block refuse(std::size_t size) {
    if (size == 0) {
      return {};
    }
    if (fork_depth() > last_fork_depth_) {
      throw Error(ErrorCode::not_accessible,
                  "pool(" + source_->name() +
                      ") belongs to the parent process: open a new allocator after fork");
    }
    const std::lock_guard guard(lock_);
    ++failed_allocations_;
    return {};
  }

  [[gnu::noinline]] Block allocate_slowly(std::size_t size) {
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

  [[gnu::noinline]] bool free_slowly(Block block, Stream stream) noexcept {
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

  // What the fast path touches comes first.
  mutable Lock lock_;
  std::uint32_t last_fork_depth_;  // of a process that may allocate
  Poison poison_;
  Bounds bounds_;
  std::size_t live_ = 0;
  std::size_t peak_live_ = 0;  // since the last trim
  std::uint64_t allocations_ = 0;
  RangeAllocator ranges_{{}, sorted_from};
  StreamOrder order_;

  std::shared_ptr<Source> source_;
  std::size_t limit_;
  std::unique_ptr<Backing> backing_;
  BusyRanges busy_{ranges_, source_->place()};
  std::size_t earlier_peak_live_ = 0;
  std::uint64_t failed_allocations_ = 0;
  std::uint64_t invalid_frees_ = 0;
};

Pool::Pool(std::shared_ptr<Source> source, PoolOptions options)
    : state_(std::make_unique<State>(checked(std::move(source)), options)) {}

Pool::~Pool() = default;

[[gnu::flatten]] Block Pool::try_allocate(std::size_t size, Stream stream) {
  return state_->try_allocate(size, stream);
}

[[gnu::flatten]] bool Pool::free(Block block, Stream stream) noexcept {
  return state_->free(block, stream);
}

std::size_t Pool::trim(std::size_t keep) {
  return state_->trim(keep);
}

void Pool::register_stream(Stream stream) {
  state_->register_stream(stream);
}

void Pool::retire_stream(Stream stream) {
  state_->retire_stream(stream);
}

Place Pool::place() const noexcept {
  return state_->source().place();
}

std::string Pool::name() const {
  return "pool(" + state_->source().name() + ")";
}

std::size_t Pool::capacity() const noexcept {
  return state_->capacity();
}

Stats Pool::stats() const {
  return state_->stats();
}

PoolStats Pool::pool_stats() const {
  return state_->stats();
}

std::vector<NamedStat> Pool::named_stats() const {
  const PoolStats stats = state_->stats();
  return name_common_stats(stats, {{"allocations", stats.allocations},
                                   {"stitched_allocations", stats.stitched_allocations},
                                   {"failed_allocations", stats.failed_allocations},
                                   {"invalid_frees", stats.invalid_frees},
                                   {"views", stats.views},
                                   {"view_bytes", stats.view_bytes}});
}

void Pool::check() const {
  state_->check();
}

OutOfMemory Pool::out_of_memory(std::size_t size) const {
  return state_->out_of_memory(size);
}

}  // namespace tenure
