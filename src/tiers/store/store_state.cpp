// The calls of one block size, each composed of the parts. Device work is ordered outside the
// mutex.
#include "tiers/store/store_state.hpp"

namespace tenure {
namespace {

StoreOptions with_size(StoreOptions options, std::size_t block_size) noexcept {
  options.block_size = block_size;
  return options;
}

}  // namespace

using store::Call;
using store::Need;
using store::TierState;

StoreState::StoreState(std::shared_ptr<store::CommonState> state,
                       const store::OpenTiers& configured, std::shared_ptr<store::OpenTier> buffer,
                       StoreOptions options, std::size_t block_size)
    : common(std::move(state)),
      tiers(configured, std::move(buffer), with_size(options, block_size)) {
  lenders_.reserve(tiers.all().size());
  for (TierState* tier : tiers.all()) {
    lenders_.emplace_back(*this, *tier);
  }
}

StoreState::~StoreState() {
  if (!monitor.is_inherited()) {
    const auto lock = monitor.lock();
    leave();
  }
}

void StoreState::open() {
  {
    const auto lock = monitor.lock();
    common->stall_detectors.push_back(&stalls);
    shares.join();
  }
  lifecycle.open(shared_from_this());
}

void StoreState::leave() noexcept {
  shares.leave();
  std::erase(common->stall_detectors, &stalls);
}

bool StoreState::is_empty(const Call& /*call*/) {
  return std::ranges::all_of(tiers.all(), [&](TierState* tier) {
    return (tier->table.listed() == 0 || tiers.is_buffer(*tier)) && tier->table.held() == 0 &&
           tier->writes.is_idle() && tier->loads.is_idle() && backlog.deferred(*tier).empty() &&
           tier->fences.have_all_passed();
  });
}

// The buffer's blocks go too, or closing could write one again from a slot that is another size's.
bool StoreState::leave_if_empty() {
  const Call call = inspect();
  if (!is_empty(call)) {
    return false;
  }
  TierState& lending = tiers.lending_tier();
  for (Slot slot = 0; lending.table.listed() != 0; ++slot) {
    if (lending.table[slot].listed) {
      reclaimer.drop_copy(lending, slot, tiers.last_ticket());
    }
  }
  for (TierState* tier : tiers.local()) {
    shares.vacate_free_slots(*tier);
  }
  leave();
  return true;
}

void StoreState::Lender::release(std::span<const Slot> slots,
                                 const std::optional<Stream>& stream) noexcept {
  if (state.monitor.is_inherited()) {
    return;
  }
  for (const Slot slot : slots) {
    if (stream && slot != no_slot) {
      tier.fences.note_read(slot, *stream);
    }
  }
  const auto lock = state.monitor.lock();
  state.holds.release(tier, slots);
}

std::shared_ptr<SlotLender> StoreState::lender_of(const TierState& tier) {
  return {shared_from_this(), &lenders_[tier.number]};
}

BlockStatus StoreState::put(const BlockId& id, const View& bytes, const PutOptions& options) {
  Draft draft;  // its release takes the mutex, so it must outlive the call
  Call call = enter();
  if (tiers.has_reliable_copy(id)) {
    tiers.refresh(id, options.parent);
    checks.note_repeated_put(id);
    return BlockStatus::already_stored;
  }
  // A block must pass through the first tier to reach the others, whatever that costs there.
  TierState& tier = tiers.lending_tier();
  const Need need = tiers.all().size() == 1 ? Need::optional : Need::required;
  const Slot slot = holds.hold_draft(call, tier, id, options.parent, need);
  if (slot == no_slot) {
    return BlockStatus::no_room;
  }
  StoreAccess::adopt(draft, lender_of(tier), slot, options.stream);
  call.lock.unlock();
  tier.fences.before_write(slot, options.stream);
  draft.copy_from(bytes);
  tier.fences.note_write(slot, options.stream);
  call.lock.lock();
  call.require_open();
  if (tiers.has_reliable_copy(id)) {
    return BlockStatus::already_stored;
  }
  const Slot held = publisher.publish(call, tier, slot, id, options.parent);
  const Undo release([&] { holds.release(tier, held); });
  if (held == slot) {
    StoreAccess::disown(draft);
  }
  monitor.common.interrupts = {};
  publisher.await_write_back(call, id);
  return tiers.holder(id) != nullptr ? BlockStatus::done : BlockStatus::no_room;
}

Draft StoreState::draft(const LeaseOptions& options) {
  TierState& tier = tiers.lending_tier(options.tier);
  Draft draft;
  Call call = enter();
  const Slot slot = holds.hold_draft(call, tier, {}, {}, Need::required);
  StoreAccess::adopt(draft, lender_of(tier), slot, options.stream);
  call.lock.unlock();
  tier.fences.before_write(slot, options.stream);
  return draft;
}

Lease StoreState::publish(Draft& draft, const BlockId& id, const std::optional<Key>& parent) {
  const auto lender = std::ranges::find_if(
      lenders_, [&](const Lender& one) { return &one == StoreAccess::lender_of(draft); });
  if (lender == lenders_.end()) {
    throw store::foreign_draft_error();
  }
  TierState& tier = lender->tier;
  const auto slot = static_cast<Slot>(draft.slot());
  const Stream stream = StoreAccess::stream_of(draft);
  Lease lease;  // its release takes the mutex, so it must outlive the call
  Call call = enter();
  call.lock.unlock();
  tier.fences.note_write(slot, stream);
  call.lock.lock();
  call.require_open();
  const Slot held = publisher.publish(call, tier, slot, id, parent);
  StoreAccess::adopt(lease, lender_of(tier), held, stream);
  if (held == slot) {
    StoreAccess::disown(draft);
  }
  monitor.common.interrupts = {};
  publisher.await_write_back(call, id);
  call.lock.unlock();
  if (draft) {
    tier.fences.before_read(held, stream);
    draft.release();
  }
  return lease;
}

Lease StoreState::lease(const BlockId& id, const LeaseOptions& options) {
  TierState& tier = tiers.lending_tier(options.tier);
  Lease lease;
  Call call = enter();
  if (const Slot slot = loader.load(call, tier, id); slot != no_slot) {
    StoreAccess::adopt(lease, lender_of(tier), slot, options.stream);
    tiers.refresh(id, {});
    checks.start_round_if_due();
    checks.note_hit(id);
    call.lock.unlock();
    tier.fences.before_read(slot, options.stream);
  }
  return lease;
}

HeldSlots StoreState::reserve(const Blocks& blocks) {
  TierState& tier = tiers.lending_tier();
  HeldSlots held;
  held.lender = lender_of(tier);
  Call call = enter();
  requests.reserve(call, blocks, held);
  call.lock.unlock();
  for (const Slot slot : held.slots) {
    if (slot != no_slot) {
      tier.fences.before_write(slot, {});
    }
  }
  return held;
}

void StoreState::commit(HeldSlots& drafts, const Blocks& blocks) {
  if (drafts.lender && (drafts.lender.get() != &lenders_[tiers.lending_tier().number] ||
                        drafts.slots.size() > blocks.keys.size())) {
    throw Error(ErrorCode::invalid_argument, "the drafts were reserved for other blocks");
  }
  Call call = enter();
  monitor.common.interrupts = {};
  if (drafts.lender) {
    requests.commit(call, blocks, drafts);
    drafts.lender.reset();  // it holds nothing now, and its release would take the mutex again
  }
}

HeldSlots StoreState::acquire(const Blocks& blocks) {
  TierState& tier = tiers.lending_tier();
  HeldSlots held;
  held.lender = lender_of(tier);
  Call call = enter();
  requests.acquire(call, blocks, held);
  call.lock.unlock();
  for (const Slot slot : held.slots) {
    if (slot != no_slot) {
      tier.fences.before_read(slot, {});
    }
  }
  return held;
}

std::size_t StoreState::count_hits(const Blocks& blocks) {
  Call call = enter();
  return lookup.count_hits(call, blocks.space, blocks.keys);
}

std::size_t StoreState::peek(const Blocks& blocks) {
  Call call = enter();
  return lookup.peek(call, blocks.space, blocks.keys);
}

std::vector<bool> StoreState::contains(const Blocks& blocks) {
  std::vector<bool> found(blocks.keys.size());
  const Call call = enter();
  for (std::size_t i = 0; i < found.size(); ++i) {
    found[i] = tiers.is_stored(blocks.id(i));
  }
  return found;
}

std::size_t StoreState::prefetch(const Blocks& blocks, std::optional<std::size_t> tier) {
  TierState& to = tiers.lending_tier(tier);
  Call call = enter();
  return loader.prefetch(call, to, blocks, Need::optional);
}

bool StoreState::erase(const BlockId& id) {
  Call call = enter();
  return eraser.erase(call, id);
}

std::size_t StoreState::clear(Key space) {
  Call call = enter();
  return eraser.clear(call, space);
}

void StoreState::flush() {
  Call call = enter();
  flusher.flush(call);
}

bool StoreState::has(const BlockId& id, std::size_t tier) {
  const TierState& asked = tiers.at(tier);
  const Call call = inspect();
  return asked.has(id);
}

std::vector<TierStats> StoreState::stats() {
  const Call call = inspect();
  std::vector<TierStats> all;
  std::uint64_t unserved = lookup.keys_looked_up();
  for (const TierState* tier : tiers.configured()) {
    TierStats& stats = all.emplace_back(tier->stats);
    stats.name = tier->traits.name;
    stats.capacity = tier->traits.capacity;
    stats.blocks = tier->table.listed();
    stats.used_bytes = stats.blocks * block_size();
    stats.held = tier->table.held();
    stats.evictions = tier->table.evictions();
    unserved -= stats.hits;
    stats.misses = unserved;
  }
  return all;
}

void StoreState::check() {
  const Call call = inspect();
  tiers.check();
  backlog.check();
}

}  // namespace tenure
