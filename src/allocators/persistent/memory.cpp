// Making, mapping and releasing slices: all that reaches the source.
#include <limits>
#include <utility>

#include "allocators/persistent/state.hpp"
#include "base/undo.hpp"
#include "tenure/interrupt.hpp"

namespace tenure::persistent {

// What can throw comes before what changes the accounts.
Slot* State::try_make(std::size_t padded, bool mapped) {
  if (padded + alignment_ > unlimited - report_.usage.reserved_bytes) {
    return nullptr;
  }
  if (spare_.front() == nullptr) {
    if (slots_.size() == std::numeric_limits<std::uint32_t>::max()) {
      return nullptr;
    }
    Slot& added = *slots_.emplace_back(std::make_unique<Slot>());
    added.state = this;
    added.index = static_cast<std::uint32_t>(slots_.size() - 1);
    spare_.push_front(added);
  }
  std::optional<Storage> storage = mapped ? try_get_memory(padded) : std::nullopt;
  if (mapped && !storage) {
    return nullptr;
  }
  SizeClass& size_class = sizes_.find_or_add(padded);

  Slot& slot = spare_.pop_front();
  slot.size_class = &size_class;
  ++size_class.total;
  ++report_.unmapped_slices;
  report_.peak_slices = std::max(report_.peak_slices, ++report_.slices);
  report_.usage.reserved_bytes += padded;
  report_.peak_reserved_bytes = std::max(report_.peak_reserved_bytes, report_.usage.reserved_bytes);
  if (storage) {
    attach(slot, std::move(*storage));
  }
  return &slot;
}

std::optional<Storage> State::try_get_memory(std::size_t padded) {
  const Meter& meter = source_->meter();
  if (padded > meter.capacity() - meter.used() && !source_->traits().may_make_room) {
    return std::nullopt;
  }
  std::optional<Storage> storage = source_->try_allocate(padded);
  if (storage && storage->address() % alignment_ != 0) {
    // A source cannot be asked for an alignment above its own, only for room to align in.
    storage.reset();
    storage = source_->try_allocate(padded + alignment_);
  }
  return storage;
}

void State::attach(Slot& slot, Storage storage) noexcept {
  --report_.unmapped_slices;
  report_.usage.reserved_bytes += storage.size() - slot.size_class->padded;
  report_.peak_reserved_bytes = std::max(report_.peak_reserved_bytes, report_.usage.reserved_bytes);
  poison_.apply(storage.address(), storage.size());
  slot.address = align_up(storage.address(), alignment_);
  slot.storage = std::move(storage);
}

bool State::try_map(Slot& slot) {
  std::optional<Storage> storage = try_get_memory(slot.size_class->padded);
  if (storage) {
    attach(slot, std::move(*storage));
  }
  return slot.address != 0;
}

// Nothing if it is to be tried again.
std::optional<Region> State::map(Slot& slot, std::unique_lock<Lock>& guard, Pressure& below) {
  const std::size_t size = slot.size;
  if (slot.address == 0) {
    refuse_forked_child();
    if (!below.collect([&] { return try_map(slot); })) {
      guard.unlock();
      if (below.relieve()) {
        return std::nullopt;
      }
      throw out_of_memory(size);
    }
    poison_.lift(slot.address, size);
  }
  return Region{source_->place(), slot.address, size};
}

Region State::resolve(Slot& slot) {
  for (Pressure below;;) {
    std::unique_lock guard(lock_);
    if (const std::optional<Region> region = map(slot, guard, below)) {
      return *region;
    }
  }
}

Region State::resolve(const Binding& binding) {
  for (Pressure below;;) {
    std::unique_lock guard(lock_);
    if (const std::optional<Region> region = map(find(binding), guard, below)) {
      return region->subregion(binding.offset(), binding.size());
    }
  }
}

void State::settle() {
  if (unsettled_) {
    device_of(source_->place())->synchronize_all();
    unsettled_ = false;
  }
}

// The slot is free, and in no list.
void State::discard(Slot& slot) noexcept {
  if (slot.address == 0) {
    --report_.unmapped_slices;
    report_.usage.reserved_bytes -= slot.size_class->padded;
  } else {
    succeeds([&] { settle(); });
    order_.wait_for_frees();
    for (; !slot.fences.empty(); slot.fences.pop_back()) {
      wait_out(slot.fences.back(), source_->place());
    }
    report_.usage.reserved_bytes -= slot.storage.size();
    poison_.lift(slot.storage.address(), slot.storage.size());
    slot.address = 0;
    slot.storage = {};
  }
  --report_.slices;
  --std::exchange(slot.size_class, nullptr)->total;
  spare_.push_front(slot);
}

void State::release_free_slices(std::size_t keep) noexcept {
  for (auto& [padded, size_class] : sizes_.classes()) {
    while (report_.usage.reserved_bytes > keep && size_class.free.front() != nullptr) {
      discard(size_class.free.pop_front());
    }
  }
  sizes_.drop_empty_classes();
}

// The flush is under the lock so that no capture can open before it ends.
std::size_t State::cleanup(std::size_t keep) {
  std::unique_lock guard(lock_);
  if (interruptible() && !capture_.is_open() && !is_forked() &&
      report_.usage.reserved_bytes > keep) {
    const std::vector<Fence> fences = order_.unfinished_frees();
    guard.unlock();  // for the long wait, so that it can be interrupted
    for (const Fence& fence : fences) {
      fence.synchronize();
    }
    guard.lock();
  }
  const std::size_t before = report_.usage.reserved_bytes;
  if (capture_.is_open() || (keep != 0 && before <= keep)) {
    return 0;
  }
  if (!is_forked()) {  // these throw where `discard` could only go on without its wait
    order_.finish_frees();
    settle();
  }
  release_free_slices(keep);
  source_->flush();
  return before - report_.usage.reserved_bytes;
}

void State::abandon() noexcept {
  std::unique_lock guard(lock_);
  abandoned_ = true;
  update_plain();
  for (const std::unique_ptr<Slot>& slot : slots_) {
    // Nobody can free a block now, nor say which stream used it last.
    if (std::exchange(slot->token, 0) != 0) {
      unsettled_ = order_.queued();
      if (--slot->references == 0) {
        take_back(*slot);
        shelve(*slot);
      }
    }
  }
  release_free_slices(0);
  if (report_.usage.live_slices == 0) {
    guard.unlock();
    delete this;
  }
}

}  // namespace tenure::persistent
