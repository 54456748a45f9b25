// All that a persistent pool, its guards and its handles share, with the fast paths.
//
// Reference counts lie under the one lock, so a reuse and its free cost two round trips of it and
// no other atomic operation. The pool and its guards own the state through a shared pointer; when
// the last of them goes it is abandoned, and deletes itself once no slice is live.
//
// A slice is live (it has references), in a free list of its size class, or held back by the open
// capture. Public functions take the lock, and private ones expect it, unless they say otherwise.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "allocators/persistent/capture_log.hpp"
#include "allocators/persistent/cursors.hpp"
#include "allocators/persistent/size_table.hpp"
#include "base/arithmetic.hpp"
#include "base/poison.hpp"
#include "core/fork_guard.hpp"
#include "core/pressure.hpp"
#include "core/stream_order.hpp"
#include "os/lock.hpp"
#include "tenure/persistent.hpp"

namespace tenure::persistent {

enum class Way : std::uint8_t {
  reuse,
  make,
  either,
  block,  // either, and mapped
};

class State {
 public:
  static std::shared_ptr<State> create(std::shared_ptr<Source> source, PersistentOptions options);
  static const std::shared_ptr<State>& of(const PersistentPool& pool) { return pool.state_; }
  static Slot* slot_of(const SliceHandle& handle) noexcept { return handle.slot_; }

  // Takes over one reference.
  static SliceHandle adopt(Slot* slot) noexcept {
    SliceHandle handle;
    handle.slot_ = slot;
    return handle;
  }

  // Null if the request cannot be served.
  Slot* try_take(std::size_t size, Stream stream, Way way) {
    if (way != Way::make && size - 1 < max_fast_size_ && !is_forked()) [[likely]] {
      const std::lock_guard guard(lock_);
      SizeClass* size_class = sizes_.find_again(align_up(size, alignment_));
      const Slot* first = size_class != nullptr ? size_class->free.front() : nullptr;
      if (first != nullptr && first->address != 0 && plain_) [[likely]] {
        return &hand_out(size_class->free.pop_front(), size, stream, way);
      }
    }
    return take_slowly(size, stream, way);
  }

  void release(Slot& slot) noexcept {
    lock_.lock();
    release_and_unlock(slot);
  }

  bool free(Block block, Stream stream) noexcept {
    const std::uint32_t index = static_cast<std::uint32_t>(block.token) - 1;
    lock_.lock();
    Slot* slot = index < slots_.size() ? slots_[index].get() : nullptr;
    if (slot == nullptr || slot->token != block.token || slot->address != block.address)
        [[unlikely]] {
      invalid_frees_ += block != Block{} ? 1 : 0;
      lock_.unlock();
      return block == Block{};
    }
    slot->token = 0;
    slot->stream = stream;
    release_and_unlock(*slot);
    return true;
  }

  std::size_t max_size() const noexcept { return max_size_; }
  bool accepts(std::size_t size) const noexcept { return size - 1 < max_size_; }
  bool has_size(std::size_t size) const;
  SliceId id_of(const Slot& slot) const noexcept { return {number_, slot.serial, slot.index}; }
  void register_stream(Stream stream);
  void retire_stream(Stream stream);

  // memory.cpp
  Region resolve(Slot& slot);
  Region resolve(const Binding& binding);
  std::size_t cleanup(std::size_t keep);

  // dry_run.cpp
  void nest_dry_run(int change) noexcept;

  // capture.cpp
  void open_capture(Stream stream);
  std::vector<SliceHandle> finish_capture();
  void abort_capture() noexcept;

  // report.cpp
  const Source& source() const noexcept { return *source_; }
  std::string name() const;
  PersistentReport report() const;
  std::vector<SliceCount> sizes() const;
  Stats stats() const;
  std::vector<NamedStat> named_stats() const;
  OutOfMemory out_of_memory(std::size_t size) const;
  void check() const;

  // For the pieces that keep their own records in slots. They hold the lock while they use these.
  Lock& lock() const noexcept { return lock_; }
  Slot& find(const Binding& binding) const;  // throws `not_found`
  CaptureLog& capture() noexcept { return capture_; }
  Cursors& cursors() noexcept { return cursors_; }
  void add_stream(Slot& slot, Stream stream) const;

 private:
  State(std::shared_ptr<Source> source, PersistentOptions options);
  ~State() = default;

  bool is_forked() const noexcept { return fork_.inherited(); }
  bool host_must_wait() const noexcept { return order_.queued() && order_.host_writes(); }

  // The low half counts the slots from 1. The salt tells apart pools that stand on one another.
  std::uint64_t token_of(const Slot& slot) const noexcept {
    return (slot.serial + token_salt_) << 32 | (slot.index + 1);
  }

  Slot& hand_out(Slot& slot, std::size_t size, Stream stream, Way way) noexcept {
    slot.size = size;
    slot.serial = ++serial_;
    slot.references = 1;
    slot.stream = stream;
    if (way == Way::block) {
      slot.token = token_of(slot);
    }
    ++slot.size_class->used;
    ++report_.usage.live_slices;
    report_.usage.live_bytes += size;
    report_.usage.padding_bytes += slot.size_class->padded - size;
    // Branches, because each store delays the lock's next exchange.
    if (report_.usage.live_bytes > report_.peak_live_bytes) [[unlikely]] {
      report_.peak_live_bytes = report_.usage.live_bytes;
    }
    if (size > report_.largest_request) [[unlikely]] {
      report_.largest_request = size;
    }
    poison_.lift(slot.address, slot.address != 0 ? size : 0);
    return slot;
  }

  void take_back(Slot& slot) noexcept {
    --slot.size_class->used;
    --report_.usage.live_slices;
    report_.usage.live_bytes -= slot.size;
    report_.usage.padding_bytes -= slot.size_class->padded - slot.size;
    poison_.apply(slot.address, slot.address != 0 ? slot.size_class->padded : 0);
  }

  void release_and_unlock(Slot& slot) noexcept {
    if (--slot.references == 0) {
      take_back(slot);
      if (!plain_ || !slot.marks.empty() || slot.address == 0) [[unlikely]] {
        shelve_slowly_and_unlock(slot);
        return;
      }
      slot.size_class->free.push_front(slot);
    }
    lock_.unlock();
  }

  // state.cpp
  Slot* take_slowly(std::size_t size, Stream stream, Way way);  // takes the lock
  SlotList* find_reusable(std::size_t padded, Stream stream) const noexcept;
  Slot* try_reuse(SlotList& list, Stream stream, Way way);
  void shelve_slowly_and_unlock(Slot& slot) noexcept;
  void order_free(Slot& slot, Stream stream) noexcept;
  void shelve(Slot& slot) noexcept;
  void refuse_forked_child() const;
  void update_plain() noexcept { plain_ = !order_.queued() && !capture_.is_open() && !abandoned_; }

  // memory.cpp
  Slot* try_reuse_or_make(std::size_t padded, Stream stream, Way way, Pressure& below);
  Slot* try_make(std::size_t padded, bool mapped);
  std::optional<Storage> try_get_memory(std::size_t padded);
  void attach(Slot& slot, Storage storage) noexcept;
  bool try_map(Slot& slot);
  std::optional<Region> map(Slot& slot, std::unique_lock<Lock>& guard, Pressure& below);
  void discard(Slot& slot) noexcept;
  void release_free_slices(std::size_t keep) noexcept;
  void settle();
  void abandon() noexcept;  // takes the lock

  // capture.cpp
  void hold_back(Slot& slot) noexcept;
  void close_capture(std::vector<SliceHandle>* handles) noexcept;

  // What the fast paths touch comes first.
  mutable Lock lock_;
  bool plain_ = false;  // no device, no capture, and not abandoned
  Poison poison_;
  ForkGuard fork_;
  std::size_t alignment_;
  std::size_t max_size_;
  std::size_t max_fast_size_;  // 0 where a device queues work
  std::uint64_t serial_ = 0;
  std::uint64_t number_;  // no other pool has it
  std::uint64_t token_salt_;
  PersistentReport report_;
  std::vector<std::unique_ptr<Slot>> slots_;
  SizeTable sizes_;
  StreamOrder order_;

  std::shared_ptr<Source> source_;
  SlotList spare_;
  CaptureLog capture_;
  Cursors cursors_;
  int dry_runs_ = 0;
  bool unsettled_ = false;  // a slice was freed inside a capture, where no fence can be recorded
  bool abandoned_ = false;
  std::uint64_t failed_allocations_ = 0;
  std::uint64_t invalid_frees_ = 0;
};

}  // namespace tenure::persistent
