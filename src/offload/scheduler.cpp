#include "offload/scheduler.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/invariant.hpp"
#include "core/device.hpp"
#include "core/refusals.hpp"

namespace tenure::offload {
namespace {

Scheduler::Found describe(ManagedBlock& block) noexcept {
  return {block.id, block.size, block.shared_from_this(), block.owner, block.stays, block.is_far};
}

}  // namespace

Scheduler::Scheduler(std::shared_ptr<Allocator> near, std::shared_ptr<Source> far,
                     OffloaderOptions options)
    : options_(options), mover_(std::move(near), std::move(far), table_, idle_, history_) {}

// The near allocator may outlive this, and the streams that used the blocks may be gone.
Scheduler::~Scheduler() {
  const Guard guard = lock();
  if (table_.live_bytes() != 0) {
    wait_out(near().place());
  }
  table_.visit([&](Address address, const BlockTable::Entry& entry) {
    if (entry.managed != nullptr) {
      entry.managed->users.clear();
      mover_.free(*entry.managed, {});
    } else {
      near().free({address, entry.token});
    }
  });
}

Guard Scheduler::lock() noexcept {
  Guard guard(lock_);
  if (std::exchange(fork_depth_, fork_depth()) != fork_depth()) [[unlikely]] {
    table_.visit_managed([&](ManagedBlock& block) { mover_.leave_in_place(block, false); });
  }
  return guard;
}

BlockTable::Entry Scheduler::require(Block block) const {
  const BlockTable::Entry entry = table_.find(block);
  if (entry.token == 0) {
    throw not_live(near(), block.address);
  }
  return entry;
}

Block Scheduler::try_allocate(std::size_t size, Stream stream) {
  if (size == 0 || size > max_request) {
    failed_allocations_ += size != 0 ? 1 : 0;
    return {};
  }
  Block plain = size < options_.min_size ? near().try_allocate(size, stream) : Block{};
  Guard guard = lock();
  if (!plain && size < options_.min_size && !mover_.is_capturing(stream)) {
    plain = evictor_.try_allocate(guard, size, 1, stream);
  }
  if (!plain) {
    return allocate_managed(guard, size, stream);
  }
  Undo undo([&] { near().free(plain, stream); });
  table_.add_plain(plain, size);
  undo.dismiss();
  mover_.count_plain(size, true);
  history_.note_live(table_.live_bytes());
  return plain;
}

bool Scheduler::try_make_room(std::size_t size, Stream stream) {
  Guard guard = lock();
  const Block room = size <= max_request && !mover_.is_capturing(stream)
                         ? evictor_.try_allocate(guard, size, 1, stream)
                         : Block{};
  return room && near().free(room, stream);
}

// A graph may use its blocks at any time, even after they are freed, which only the near allocator
// allows for. So nothing overflows in a capture.
Block Scheduler::allocate_managed(Guard& guard, std::size_t size, Stream stream) {
  const auto block = std::make_shared<ManagedBlock>();
  IdleBlocks::prepare(*block);
  const bool capturing = mover_.is_capturing(stream);
  block->size = size;
  block->claims = block->pins = 1;
  block->stays = capturing || size < options_.min_size;

  Block near;
  if (size >= options_.min_size) {
    const std::size_t rounded = mover_.near_size(size);
    const std::size_t alignment = mover_.alignment();
    near =
        capturing
            ? unlocked(guard, [&] { return mover_.try_allocate_near(rounded, alignment, stream); })
            : evictor_.try_allocate(guard, rounded, alignment, stream);
  }
  if (near) {
    mover_.set_near(*block, near);
  } else if (capturing || !try_overflow(*block, stream)) {
    ++failed_allocations_;
    return {};
  }
  Undo undo([&] { mover_.free(*block, stream); });
  table_.add(block);
  undo.dismiss();
  block->trail = history_.new_trail(block->id.token);
  history_.note_live(table_.live_bytes());
  return block->id;
}

bool Scheduler::try_overflow(ManagedBlock& block, Stream stream) {
  if (mover_.try_overflow(block, stream)) {
    return true;
  }
  table_.visit_managed([&](ManagedBlock& other) {
    if (!other.is_far) {
      mover_.discard_copy(other, stream);
    }
  });
  return mover_.try_overflow(block, stream);
}

bool Scheduler::free(Block block, Stream stream) noexcept {
  Guard guard = lock();
  const BlockTable::Entry entry = table_.find(block);
  if (entry.token == 0) {
    invalid_frees_ += block != Block{} ? 1 : 0;
    return block == Block{};
  }
  if (entry.managed != nullptr) {
    const BlockRef managed = entry.managed->shared_from_this();
    const Address address = managed->address();
    history_.note_free(managed->trail);
    mover_.free(*managed, stream);
    table_.remove(address);
    const std::shared_ptr<Owner> owner = std::move(managed->owner);
    guard.unlock();  // before the owner is destroyed
    return true;
  }
  table_.remove(block.address);
  mover_.count_plain(entry.size, false);
  guard.unlock();
  return near().free(block, stream);
}

void Scheduler::mark_used(Block block, Stream stream) {
  const Guard guard = lock();
  ManagedBlock* const managed = block != Block{} ? require(block).managed : nullptr;
  if (managed != nullptr && mover_.is_per_thread(stream)) {
    // No other thread could order a copy after that stream.
    mover_.leave_in_place(*managed, managed->pins == 0);
  }
  if (managed == nullptr || !managed->is_far) {
    near().mark_used(managed != nullptr ? managed->near : block, stream);
  }
  if (managed != nullptr && (managed->is_far || !managed->stays)) {
    mover_.wait_for_arrival(*managed, stream);
    managed->add_user(stream);
  }
}

void Scheduler::retire_stream(Stream stream) {
  Guard guard = lock();
  table_.visit_managed([&](ManagedBlock& block) { mover_.replace_user(block, stream); });
  guard.unlock();
  near().retire_stream(stream);
}

std::size_t Scheduler::trim(std::size_t keep) {
  Guard guard = lock();
  evictor_.drop_evicted(guard);
  guard.unlock();
  mover_.far().trim();
  return near().trim(keep);
}

void* Scheduler::pin(Block block, Access access, Stream stream) {
  Guard guard = lock();
  const BlockTable::Entry entry = require(block);
  if (entry.managed == nullptr) {
    table_.set_plain_pins(block.address, entry.plain_pins + 1);
    return block.pointer();
  }
  // Unlike a framework's operations, these differ in little but their blocks. So the signature has
  // the direction of the walk, which tells a weight's use in a backward pass from its forward one.
  const Operand operand{entry.managed->shared_from_this(), 0, access};
  const bool is_newer = block.token > std::exchange(last_pinned_, block.token);
  pins_.pin(guard, static_cast<std::uint64_t>(access) << 1 | (is_newer ? 1 : 0), {&operand, 1},
            stream, true);
  return reinterpret_cast<void*>(operand.block->address());
}

void Scheduler::unpin(Block block, Stream stream) {
  const Guard guard = lock();
  const BlockTable::Entry entry = require(block);
  if ((entry.managed != nullptr ? entry.managed->pins : entry.plain_pins) == 0) {
    throw Error(ErrorCode::invalid_argument, to_hex(block.address) + " is not pinned");
  }
  if (entry.managed != nullptr) {
    pins_.unpin(*entry.managed, stream);
    return;
  }
  if (near().place().device_accessible()) {
    near().mark_used(block, stream);
  }
  table_.set_plain_pins(block.address, entry.plain_pins - 1);
}

void Scheduler::evict(Block block) {
  const Guard guard = lock();
  if (ManagedBlock* const managed = require(block).managed; managed && managed->is_idle()) {
    if (!managed->is_far && !managed->has_copy()) {
      mover_.try_start_copy_out(*managed);
    }
    idle_.set_next_use(*managed, IdleBlocks::never);
  }
}

void Scheduler::prefetch(Block block, Stream stream) {
  Guard guard = lock();
  if (ManagedBlock* const found = require(block).managed;
      found != nullptr && found->is_idle() && !mover_.is_capturing(stream)) {
    const BlockRef managed = found->shared_from_this();
    fetcher_.start_fetch(guard, *managed, stream);
    idle_.set_next_use(*managed, Trail::unknown);
  }
}

bool Scheduler::is_near(Block block) {
  const Guard guard = lock();
  const ManagedBlock* const managed = require(block).managed;
  return managed == nullptr || managed->near;
}

Scheduler::Found Scheduler::find(Address present) {
  const Guard guard = lock();
  const BlockTable::Entry entry = table_.at(present);
  return entry.managed != nullptr ? describe(*entry.managed)
                                  : Found{{present, entry.token}, entry.size, nullptr, nullptr};
}

std::vector<Scheduler::Found> Scheduler::managed_blocks() {
  const Guard guard = lock();
  std::vector<Found> all;
  table_.visit_managed([&](ManagedBlock& block) { all.push_back(describe(block)); });
  return all;
}

void Scheduler::pin(std::uint64_t signature, std::span<const Operand> operands, Stream stream,
                    bool fetch) {
  Guard guard = lock();
  pins_.pin(guard, signature, operands, stream, fetch);
}

bool Scheduler::pin_in_place(const Operand& operand, Stream stream, bool has_first_pin) {
  const Guard guard = lock();
  return pins_.pin_in_place(operand, stream, has_first_pin);
}

void Scheduler::set_owner(ManagedBlock& block, std::shared_ptr<Owner> owner) noexcept {
  const Guard guard = lock();
  block.owner = std::move(owner);
}

void Scheduler::unpin(ManagedBlock& block, Stream stream) {
  const Guard guard = lock();
  if (block.is_live) {
    pins_.unpin(block, stream);
  }
}

void Scheduler::wait_for_move(const ManagedBlock& block, Stream stream) {
  Guard guard = lock();
  if (near().place().kind != Kind::host && !block.stays &&
      (block.is_far || block.arrival.recorded()) && !mover_.is_capturing(stream)) {
    guard.unlock();
    synchronize(near().place(), stream);
  }
}

void Scheduler::leave_in_place(ManagedBlock& block, bool unwatch) noexcept {
  const Guard guard = lock();
  if (block.is_live) {
    if (unwatch && std::exchange(block.is_watched, false)) {
      block.owner->unwatch();
    }
    mover_.leave_in_place(block, unwatch && block.pins == 0);
  }
}

bool Scheduler::is_crowded() {
  const Guard guard = lock();
  const std::size_t idle =
      idle_.bytes(IdleBlocks::Kind::dirty) + idle_.bytes(IdleBlocks::Kind::droppable);
  const std::size_t half = near().capacity() / 2;
  std::size_t staying = 0;
  if (has_run_short() && mover_.near_bytes() > idle + half) {
    table_.visit_managed([&](const ManagedBlock& block) {
      staying += block.stays && !block.is_far ? block.size : 0;
    });
  }
  return staying > half;
}

void Scheduler::move_out(ManagedBlock& block) {
  evict(block.id);
  Guard guard = lock();
  evictor_.drop_evicted(guard);
}

std::size_t Scheduler::bytes_unused_since_last_asked() {
  const Guard guard = lock();
  const Work since = std::exchange(last_asked_, history_.now());
  std::size_t unused = 0;
  table_.visit_managed([&](const ManagedBlock& block) {
    unused += block.is_idle() && block.trail.used_at <= since ? block.size : 0;
  });
  return unused;
}

std::size_t Scheduler::live_bytes() {
  const Guard guard = lock();
  return table_.live_bytes();
}

bool Scheduler::is_pressed() {
  const Guard guard = lock();
  return evictor_.is_pressed();
}

OffloadStats Scheduler::stats() {
  const Stats of_near = near().stats();
  const Guard guard = lock();
  OffloadStats stats = mover_.stats;
  stats.disk_written_bytes += mover_.far().written_in_place();
  static_cast<Stats&>(stats) = {table_.live_bytes(), of_near.reserved_bytes,
                                table_.peak_live_bytes(), of_near.peak_reserved_bytes,
                                of_near.driver_calls + far().driver_calls()};
  return stats;
}

void Scheduler::check() {
  near().check();
  const Guard guard = lock();
  mover_.far().check();
  std::size_t in_far = 0;
  std::size_t arriving = 0;
  table_.visit_managed([&](const ManagedBlock& block) {
    invariant(block.is_far ? block.far != nullptr : static_cast<bool>(block.near),
              "a block has memory where the program sees it");
    invariant(table_.at(block.address()).managed == &block, "a block is known by its address");
    invariant(!block.transfer || block.has_copy(), "a transfer belongs to a copy");
    invariant(!block.stays || !block.has_copy(), "a block that stays has no copy");
    invariant(block.pins >= 0 && block.pins <= block.claims, "each pin is a claim");
    idle_.check(block);
    in_far += block.far ? block.size : 0;
    arriving += block.is_far && block.has_copy() ? block.size : 0;
  });
  invariant(in_far == mover_.stats.far_bytes, "the far bytes are those of the blocks");
  invariant(arriving == mover_.arriving_bytes(), "the arriving bytes are those of the blocks");
}

}  // namespace tenure::offload
