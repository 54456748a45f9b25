// The fast paths and the retry loop.
#include "allocators/pool/state.hpp"
#include "base/undo.hpp"
#include "base/unlocked.hpp"
#include "core/refusals.hpp"

namespace tenure {

[[gnu::flatten]] Block Pool::try_allocate(std::size_t size, Stream stream) {
  return state_->core.try_allocate_for<pool::Key::token>(size, stream);
}

[[gnu::flatten]] bool Pool::free(Block block, Stream stream) noexcept {
  return state_->core.free(block, stream) != 0;
}

Block Pool::try_allocate_mapped(std::size_t size, Stream stream) {
  return state_->core.try_allocate_mapped(size, stream);
}

namespace pool {

Core::Core(Pool& owner, Source& source, const PoolOptions& options)
    : fork_(source.place().survives_fork()), owner_(owner), space(source, options, [this] {
        space.lift_mask();
        set_bounds();
      }) {}

void Core::lock() noexcept {
  space.heap.lock.lock();
  enter_slow_path();
}

void Core::enter_slow_path() noexcept {
  space.window.wait_until_closed();
  space.window.enabled = true;
  late_frees_.finish(space.heap.ranges);
}

void Core::unlock() noexcept {
  const StreamTracker& tracker = space.tracker;
  FastPaths allowed{.allocations = !tracker.any_capture(), .frees = !tracker.any_capture()};
  for (Feature* feature : features) {
    feature->on_unlock(allowed);
  }
  fast_frees_ = allowed.frees && !tracker.has_device();
  checked_frees_ = allowed.frees && tracker.has_device();
  cached_allocations_ = allowed.allocations;
  set_bounds();
  space.window.enabled = false;
  space.heap.lock.unlock();
}

void Core::set_bounds() noexcept {
  const bool allowed = cached_allocations_ && !caches.wanted() && !space.tracker.host_visible();
  checked_bounds_ = allowed ? space.backing().bounds() : Bounds{};
  fast_bounds_ = space.tracker.has_device() ? Bounds{} : space.below_aging(checked_bounds_);
}

Core::Activity Core::begin_attempt(bool let_others_in) noexcept {
  space.window.enabled = let_others_in;
  late_frees_.finish(space.heap.ranges);
  space.tracker.begin_attempt();
  return activity();
}

void Core::refuse_if_inherited() const {
  if (inherited()) {
    throw ForkGuard::refusal(owner_.name());
  }
}

[[gnu::flatten]] void* Core::try_allocate(std::size_t size, Stream stream) {
  return try_allocate_for<Key::pointer>(size, stream).pointer();
}

Block Core::allocate_unusual(std::size_t size, Stream stream, Key key) {
  if (size == 0) {
    return {};
  }
  refuse_if_inherited();
  if (size > max_request) {
    const Guard guard(*this);
    ++failed_allocations;
    return {};
  }
  if (const std::string_view tag = current_tag(); !tag.empty()) {
    space.heap.lock.lock();
    return allocate_slow(size, stream, key, tag);
  }
  return key == Key::token ? allocate_untagged<Key::token>(size, stream)
                           : allocate_untagged<Key::pointer>(size, stream);
}

[[gnu::flatten]] Block Core::allocate_from_cache(std::size_t size, Stream stream, Key key) {
  if (const Block block = caches.try_allocate(size, stream, key)) [[likely]] {
    return block;
  }
  space.heap.lock.lock();
  return allocate_slow(size, stream, key, {});
}

Block Core::allocate_contended(std::size_t size, Stream stream, Key key) {
  space.heap.lock.lock();
  if (!space.window.is_open()) {
    caches.note_contention();
  }
  return allocate_slow(size, stream, key, {});
}

[[gnu::flatten]] Block Core::allocate_checked(RangeId hole, std::size_t size, Stream stream,
                                              Key key) {
  const std::size_t rounded = align_up(size, Pool::alignment);
  if (!space.heap.prepared(key) || !space.fits_fast_path(hole, rounded, checked_bounds_)) {
    return allocate_slow(size, stream, key, {});
  }
  if (space.tracker.has_device()) {
    return space.tracker.is_only_busy_stream(stream)
               ? hand_out(hole, size, key)
               : allocate_among_streams(hole, size, stream, key);
  }
  const Decay* const decay = space.decay();
  return decay != nullptr && decay->need_not_take(space.heap.ranges.range(hole), rounded)
             ? hand_out(hole, size, key)
             : allocate_slow(size, stream, key, {});
}

// In a confined pool other streams are always busy. This takes the bytes that the slow path would,
// if they are the front of a range with memory behind it.
Block Core::allocate_among_streams(RangeId hole, std::size_t size, Stream stream, Key key) {
  const RangeAllocator& ranges = space.heap.ranges;
  const std::size_t rounded = align_up(size, Pool::alignment);
  std::optional<Piece> piece;
  if (const std::optional<Consumer> consumer = space.tracker.recent_consumer(stream)) {
    piece = space.pending.find_known_ready(ranges, {hole, {ranges.range(hole).offset, rounded}},
                                           checked_bounds_.in_tail, *consumer);
  }
  const bool is_simple = piece && piece->range.offset == ranges.range(piece->hole).offset &&
                         piece->range.end() <= checked_bounds_.in_hole;
  return is_simple ? hand_out(piece->hole, size, key) : allocate_slow(size, stream, key, {});
}

Block Core::allocate_slow(std::size_t size, Stream stream, Key key, std::string_view tag) {
  if (space.window.is_open() && cached_allocations_ && !caches.wanted() && tag.empty()) {
    std::unique_lock held(space.heap.lock, std::adopt_lock);
    if (const Block block = try_allocate_cached(size, stream, key)) {
      return block;
    }
    held.release();
  }
  enter_slow_path();
  Guard guard(*this, std::adopt_lock);
  if (space.must_wait_to_drop_stitches()) {
    wait(guard, space.tracker.device_wait());
  }
  Block block;
  const std::uint64_t since = space.tracker.now();
  const bool served = retry(guard, size, [&] {
    block = attempt_allocation(size, stream, key, tag, since);
    return static_cast<bool>(block);
  });
  failed_allocations += served ? 0 : 1;
  return block;
}

Block Core::try_allocate_mapped(std::size_t size, Stream stream) {
  if (size == 0 || size > max_request) {
    return {};
  }
  refuse_if_inherited();
  const Guard guard(*this);
  const bool was_frozen = std::exchange(space.options.freeze, true);
  const Undo thaw([&] { space.options.freeze = was_frozen; });
  begin_attempt(false);
  return attempt_allocation(size, stream, Key::token, current_tag(), space.tracker.now());
}

Block Core::try_allocate_cached(std::size_t size, Stream stream, Key key) {
  ++cached_requests_;
  const Request request = space.request(size, space.heap.next_stamp(size));
  const auto extent = space.try_place_cached(request, space.tracker.consumer(stream));
  return extent ? make_live(*extent, request, key, {}) : Block{};
}

Block Core::attempt_allocation(std::size_t size, Stream stream, Key key, std::string_view tag,
                               std::uint64_t since) {
  Suballocator* const suballocator = route(features, stream);
  if (!admit(align_up(size, Pool::alignment), suballocator != nullptr)) {
    return {};
  }
  Request request = space.request(size, space.heap.next_stamp(size));
  request.since = since;
  const std::size_t reserved = space.backing().reserved();
  std::optional<Extent> extent;
  if (suballocator != nullptr) {
    extent = suballocator->try_allocate(request.size, stream);
  } else if (caches.review()) {
    const Consumer consumer = space.tracker.consumer(stream);
    if (const Block block = tag.empty() ? caches.try_refill(size, consumer, key) : Block{}) {
      return block;
    }
    request.plain_within = caches.growth_bound();
    extent = space.try_place(request, consumer);
  }
  Undo shrink_back([&] { succeeds([&] { space.backing().trim(reserved); }); });
  const Block block = extent ? make_live(*extent, request, key, tag) : Block{};
  shrink_back.dismiss();
  return block;
}

Block Core::make_live(const Extent& extent, const Request& request, Key key, std::string_view tag) {
  blocks.add({extent, request.stamp}, key, tag);
  caches.note_live();
  return make_block(extent.range.offset, extent.id, request.stamp);
}

bool Core::admit(std::size_t rounded, bool routed) {
  return std::all_of(features.begin(), features.end(),
                     [&](Feature* feature) { return feature->admit(rounded, routed); });
}

bool Core::reclaim() {
  return std::any_of(features.begin(), features.end(), std::mem_fn(&Feature::reclaim));
}

bool Core::try_wait(Guard& guard, std::uint64_t latest_time) {
  const std::optional<HostWait> what =
      space.options.wait ? space.tracker.blocking_wait(latest_time) : std::nullopt;
  if (what) {
    wait(guard, *what);
  }
  return what.has_value();
}

void Core::wait(Guard& guard, const HostWait& what) {
  const int for_device = what.fence.recorded() ? 0 : 1;
  {
    device_waits_ += for_device;
    guard.unlock();
    const Undo relock([&] {
      guard.lock();
      device_waits_ -= for_device;
    });
    what.run(space.place());
  }
  space.tracker.note_host_wait(what);
}

// Runs the pressure callbacks of the pools that this one stands on.
bool Core::relieve(Guard& guard, Pressure& below) {
  if (!below.pending()) {
    return false;
  }
  const std::size_t live = space.heap.live + space.set_aside;
  return unlocked(guard, [&] { return below.relieve(live); });
}

bool Core::relieve(Guard& guard, std::size_t size, int& fruitless) {
  return std::any_of(features.begin(), features.end(),
                     [&](Feature* feature) { return feature->relieve(guard, size, fruitless); });
}

[[gnu::flatten]] std::size_t Core::free(void* pointer, Stream stream) noexcept {
  const auto address = reinterpret_cast<Address>(pointer);
  if (caches.active()) [[unlikely]] {
    return free_to_cache(address, stream);
  }
  return free_fast({address}, stream, Key::pointer, [&] { return space.heap.claim(address); });
}

[[gnu::flatten]] std::size_t Core::free_to_cache(Block block, Stream stream) noexcept {
  const std::size_t size = caches.try_free(block, stream);
  return size != 0 ? size : free_contended(block, stream, Key::token);
}

[[gnu::flatten]] std::size_t Core::free_to_cache(Address address, Stream stream) noexcept {
  const std::size_t size = caches.try_free(address, stream);
  return size != 0 ? size : free_contended({address}, stream, Key::pointer);
}

[[gnu::flatten]] std::size_t Core::free_among_holes(RangeId id) noexcept {
  const std::size_t size = space.heap.free(id);
  return space.heap.lock.unlock_returning(size);
}

// Late frees change which hole fits best, so they are only for sizes whose fit is approximate.
[[gnu::flatten]] std::size_t Core::free_among_many(RangeId id) noexcept {
  Heap& heap = space.heap;
  if (heap.ranges.is_sorted_size(heap.ranges.range(id).size)) {
    return free_among_holes(id);
  }
  const std::size_t size = heap.uncount(id);
  static_assert(piece_stamp == 0);
  late_frees_.add(heap.ranges, id);
  return heap.lock.unlock_returning(size);
}

std::size_t Core::free_checked(Block block, Stream stream, Key key) noexcept {
  Heap& heap = space.heap;
  RangeId id = Heap::none;
  if (checked_frees_ || fast_frees_) {
    id = key == Key::token ? heap.claim(id_of(block), block) : heap.claim(block.address);
  }
  if (id == Heap::none) {
    return free_slow(block, stream, key);
  }
  const std::size_t size = heap.uncount(id);
  space.release({id, heap.ranges.range(id)}, space.tracker.mark_free(stream));
  return heap.lock.unlock_returning(size);
}

std::size_t Core::free_contended(Block block, Stream stream, Key key) noexcept {
  space.heap.lock.lock();
  return free_checked(block, stream, key);
}

std::size_t Core::free_slow(Block block, Stream stream, Key key) noexcept {
  enter_slow_path();
  const Guard guard(*this, std::adopt_lock);
  std::optional<LiveBlock> found = blocks.find(block, key);
  if (!found && caches.size_of(block, key) != 0) {
    // On a device, the stream of that cache is not the one that used the block last.
    if (!space.tracker.has_device() || !succeeds([&] { caches.flush(); })) {
      wait_out(space.place());
      if (const std::size_t size = caches.free_anywhere(block)) {
        return size;
      }
    }
    found = blocks.find(block, key);
  }
  if (!found) {
    invalid_frees += block != Block{} ? 1 : 0;
    return block == Block{} && key == Key::token ? 1 : 0;
  }
  blocks.free(*found, stream);
  return found->size();
}

std::size_t Core::size_of(const void* pointer) const noexcept {
  const Block block{reinterpret_cast<Address>(pointer)};
  const std::lock_guard guard(space.heap.lock);
  const std::optional<LiveBlock> found = blocks.find(block, Key::pointer);
  return found ? found->size() : caches.size_of(block, Key::pointer);
}

void Core::mark_used(const void* pointer, Stream stream) {
  mark_used({reinterpret_cast<Address>(pointer)}, stream, Key::pointer);
}

void Core::mark_used(Block block, Stream stream, Key key) {
  const Guard guard(*this);
  if (caches.size_of(block, key) != 0) {
    if (!space.tracker.has_device()) {
      return;
    }
    caches.flush();
  }
  if (const std::optional<LiveBlock> found = blocks.find(block, key)) {
    blocks.mark_used(*found, stream);
  } else if (block != Block{}) {
    throw not_live(owner_, block.address);
  }
}

}  // namespace pool
}  // namespace tenure
