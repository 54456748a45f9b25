#include "plan/planned.hpp"

#include <atomic>
#include <mutex>
#include <sstream>

#include "base/invariant.hpp"
#include "base/undo.hpp"
#include "core/named_stats.hpp"
#include "core/not_live.hpp"
#include "plan/verify.hpp"
#include "tenure/interrupt.hpp"

namespace tenure {
namespace plan {
namespace {

// So that allocators with the same addresses, one after the other, refuse each other's blocks.
std::uint32_t scattered_serial() noexcept {
  static std::atomic<std::uint32_t> made{0};
  return made.fetch_add(1, std::memory_order_relaxed) * 0x3779b1;
}

}  // namespace

Planned::Planned(std::shared_ptr<Source> source, std::span<const Lifetime> slots)
    : source_(std::move(source)),
      fork_(source_->place().survives_fork()),
      poison_(source_->place().host_accessible()),
      order_(source_->place()),
      itinerary_(slots),
      occupancy_(slots),
      pool_(source_, {.lanes = false}),
      serial_(scattered_serial()) {
  for (const Lifetime& slot : slots) {
    seats_.push_back({*slot.offset, slot.size});
    height_ = std::max(height_, *slot.offset + slot.size);
    largest_request_ = std::max(largest_request_, slot.size);
  }
  take_storage(slots);
  const std::size_t rest = saturating_subtract(capacity(), reserved_);
  largest_request_ = std::max(largest_request_, std::min(pool_.largest_request(), rest));
  poison_.apply(base_, height_);
}

void Planned::take_storage(std::span<const Lifetime> slots) {
  if (slots.empty()) {
    return;
  }
  std::size_t alignment = 1;
  for (const Lifetime& slot : slots) {
    alignment = std::max(alignment, std::size_t{1} << std::countr_zero(slot.alignment));
  }
  storage_ = source_->allocate(height_);
  if (storage_->address() % alignment != 0) {
    storage_.reset();
    storage_ = source_->allocate(saturating_add(height_, alignment - 1));
  }
  base_ = align_up(storage_->address(), alignment);
  reserved_ = storage_->size();
}

Planned::~Planned() {
  for (const auto& [slot, fence] : lingering_) {
    wait_out(fence, place());
  }
  order_.wait_for_frees();
  if (live_ != 0) {
    wait_out(place());
  }
  poison_.lift(base_, height_);
}

Block Planned::try_allocate(std::size_t size, Stream stream) {
  if (size == 0) {
    return {};
  }
  if (fork_.inherited()) [[unlikely]] {
    throw ForkGuard::refusal(name());
  }
  const Block block = try_plan(size, stream);
  return block ? block : fall_back(size, stream);
}

Block Planned::try_plan(std::size_t size, Stream stream) {
  if (seats_.empty() || size > largest_request_) [[unlikely]] {
    return {};
  }
  const std::lock_guard guard(lock_);
  if (order_.queued() && !order_.host_writes()) {
    order_.before_use(stream);
  }
  Slot slot = itinerary_.next(size, live_ + pool_live_ == 0, occupancy_);
  if (!clear_for(slot, size)) [[unlikely]] {
    slot = itinerary_.reconsider();
    if (!clear_for(slot, size)) {
      ++(size > seats_[slot].size ? oversized_requests_ : blocked_requests_);
      return {};
    }
  }
  occupancy_.hold(slot);
  Seat& seat = seats_[slot];
  seat.requested = size;
  seat.token = std::uint64_t{++serial_} << 32 | (slot + 1);
  ++planned_allocations_;
  live_ += size;
  peak_live_ = std::max(peak_live_, live_ + pool_live_);
  poison_.lift(base_ + seat.offset, size);
  return {base_ + seat.offset, seat.token};
}

bool Planned::clear_for(Slot slot, std::size_t size) {
  while (size <= seats_[slot].size) {
    const Slot obstacle = occupancy_.obstacle_to(slot);
    if (obstacle == no_slot || seats_[obstacle].token != 0) {
      return obstacle == no_slot;
    }
    const auto [begin, end] = lingering_.equal_range(obstacle);
    const InterruptScope none;  // no signal handler may run under the lock
    std::for_each(begin, end, [](const auto& entry) { entry.second.synchronize(); });
    lingering_.erase(begin, end);
    vacate(obstacle);
  }
  return false;
}

// The pool may wait, so it is called without the lock.
Block Planned::fall_back(std::size_t size, Stream stream) {
  const Block block = size <= largest_request_ ? pool_.try_allocate(size, stream) : Block{};
  const std::lock_guard guard(lock_);
  ++(block ? fallback_allocations_ : failed_allocations_);
  pool_live_ = pool_.stats().live_bytes;
  peak_live_ = std::max(peak_live_, live_ + pool_live_);
  return block;
}

Slot Planned::slot_of(Block block) const noexcept {
  const Slot slot = static_cast<Slot>(block.token) - 1;
  const bool live = slot < seats_.size() && seats_[slot].token == block.token &&
                    base_ + seats_[slot].offset == block.address;
  return live ? slot : no_slot;
}

bool Planned::free(Block block, Stream stream) noexcept {
  if (!is_ours(block)) [[unlikely]] {
    const bool freed = pool_.free(block, stream);
    const std::lock_guard guard(lock_);
    invalid_frees_ += freed ? 0 : 1;
    pool_live_ = pool_.stats().live_bytes;
    return freed;
  }
  const std::lock_guard guard(lock_);
  const Slot slot = slot_of(block);
  if (slot == no_slot) [[unlikely]] {
    ++invalid_frees_;
    return false;
  }
  seats_[slot].token = 0;
  live_ -= seats_[slot].requested;
  if (order_.queued()) {
    note_work(slot, stream);
    const auto [begin, end] = other_streams_.equal_range(slot);
    std::for_each(begin, end, [&](const auto& entry) { note_work(slot, entry.second); });
    other_streams_.erase(begin, end);
  }
  if (!order_.queued() || !order_.host_writes()) {
    vacate(slot);
  }
  return true;
}

void Planned::note_work(Slot slot, Stream stream) noexcept {
  if (!order_.host_writes()) {
    order_.note_free(stream);
    return;
  }
  const Fence fence = order_.fence_at_free(stream);
  if (!succeeds([&] { lingering_.emplace(slot, fence); })) {
    wait_out(fence, place());
  }
}

void Planned::vacate(Slot slot) noexcept {
  occupancy_.release(slot);
  poison_.apply(base_ + seats_[slot].offset, seats_[slot].requested);
}

void Planned::mark_used(Block block, Stream stream) {
  if (!is_ours(block)) {
    pool_.mark_used(block, stream);
    return;
  }
  const std::lock_guard guard(lock_);
  const Slot slot = slot_of(block);
  if (slot == no_slot) {
    throw not_live(*this, block.address);
  }
  const auto [begin, end] = other_streams_.equal_range(slot);
  if (order_.queued() &&
      std::none_of(begin, end, [&](const auto& entry) { return entry.second == stream; })) {
    other_streams_.emplace(slot, stream);
  }
}

std::size_t Planned::trim(std::size_t keep) {
  return pool_.trim(saturating_subtract(keep, reserved_));
}

void Planned::register_stream(Stream stream) {
  pool_.register_stream(stream);
  Undo undo([&] { succeeds([&] { pool_.retire_stream(stream); }); });
  const std::lock_guard guard(lock_);
  order_.register_stream(stream);
  undo.dismiss();
}

void Planned::retire_stream(Stream stream) {
  pool_.retire_stream(stream);
  const std::lock_guard guard(lock_);
  // It may be gone by the time that the blocks it has used are freed.
  std::erase_if(other_streams_, [&](const auto& entry) {
    if (entry.second == stream) {
      note_work(entry.first, stream);
    }
    return entry.second == stream;
  });
  order_.retire_stream(stream);
}

Stats Planned::stats() const {
  Stats stats = pool_.stats();
  stats.reserved_bytes += reserved_;
  stats.peak_reserved_bytes += reserved_;
  stats.driver_calls = source_->driver_calls();
  const std::lock_guard guard(lock_);
  stats.live_bytes = live_ + pool_live_;
  stats.peak_live_bytes = peak_live_;
  return stats;
}

std::vector<NamedStat> Planned::named_stats() const {
  const Stats common = stats();
  const std::lock_guard guard(lock_);
  return name_common_stats(common, {{"plan_bytes", height_},
                                    {"planned_allocations", planned_allocations_},
                                    {"fallback_allocations", fallback_allocations_},
                                    {"fallback_live_bytes", pool_live_},
                                    {"oversized_requests", oversized_requests_},
                                    {"blocked_requests", blocked_requests_},
                                    {"failed_allocations", failed_allocations_},
                                    {"invalid_frees", invalid_frees_}});
}

void Planned::check() const {
  pool_.check();
  const std::lock_guard guard(lock_);
  std::vector<Lifetime> blocks;
  std::size_t live = 0;
  for (Slot slot = 0; slot < seats_.size(); ++slot) {
    const Seat& seat = seats_[slot];
    if (seat.token != 0) {
      invariant(occupancy_.obstacle_to(slot) == slot, "a live block holds its slot");
      invariant(seat.requested <= seat.size, "a block is no larger than its slot");
      blocks.push_back({.upper = 1, .size = seat.size, .offset = seat.offset});
      live += seat.requested;
    }
  }
  invariant(!find_overlap(blocks), "live blocks are disjoint");
  invariant(live == live_, "the live bytes are those of the slots");
}

OutOfMemory Planned::out_of_memory(std::size_t size) const {
  const ErrorCode code = size > largest_request_ ? ErrorCode::too_large : ErrorCode::out_of_memory;
  std::ostringstream text;
  text << code << ": " << name() << " cannot allocate " << format_size(size) << ". Its plan of "
       << format_size(height_) << " has no slot for that now, and its fallback "
       << "pool, with " << format_size(pool_.stats().live_bytes) << " live, has no room";
  return {code, text.str()};
}

}  // namespace plan

std::shared_ptr<Allocator> planned_allocator(std::shared_ptr<Source> source,
                                             std::span<const Lifetime> plan) {
  if (!source) {
    throw Error(ErrorCode::invalid_argument, "a planned allocator needs a source");
  }
  verify_plan(plan);
  std::vector<Lifetime> slots(plan.begin(), plan.end());
  std::erase_if(slots, [](const Lifetime& slot) { return slot.size == 0; });
  std::stable_sort(slots.begin(), slots.end(),
                   [](const Lifetime& a, const Lifetime& b) { return a.lower < b.lower; });
  return std::make_shared<plan::Planned>(std::move(source), slots);
}

}  // namespace tenure
