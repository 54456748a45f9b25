// The state of an `Offloader`, and the calls through which it learns of uses. Thread-safe.
//
// The public interface pins one block at a time. A framework's adapter pins all operands of an
// operation together, and gives each block an `Owner`.
//
// In a forked child, the inherited blocks stay where they are.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "offload/pins.hpp"

namespace tenure::offload {

// The offloader that an allocator is, or records. Null if there is none.
Offloader* find_offloader(Allocator& allocator) noexcept;

class Scheduler {
 public:
  Scheduler(std::shared_ptr<Allocator> near, std::shared_ptr<Source> far, OffloaderOptions options);
  ~Scheduler();

  static Scheduler& of(const Offloader& offloader) noexcept { return *offloader.scheduler_; }

  Allocator& near() const noexcept { return mover_.near(); }
  const Source& far() const noexcept { return mover_.far().source(); }
  std::size_t min_size() const noexcept { return options_.min_size; }

  Block try_allocate(std::size_t size, Stream stream);
  bool free(Block block, Stream stream) noexcept;
  void mark_used(Block block, Stream stream);
  void retire_stream(Stream stream);
  std::size_t trim(std::size_t keep);

  void* pin(Block block, Access access, Stream stream);
  void unpin(Block block, Stream stream);
  void evict(Block block);
  void prefetch(Block block, Stream stream);
  bool is_near(Block block);

  // The live block that has this address now. Its size is 0 if there is none.
  struct Found {
    Block id;
    std::size_t size = 0;
    BlockRef managed;
    std::shared_ptr<Owner> owner;
    bool stays = false;
    bool is_far = false;
  };
  Found find(Address present);
  std::vector<Found> managed_blocks();

  // Begins an operation: pins all of its operands or none, and brings them near if `fetch` is set.
  void pin(std::uint64_t signature, std::span<const Operand> operands, Stream stream, bool fetch);

  // Pins one more operand of the operation where it is. False if it has been freed. With
  // `has_first_pin`, the pin from its allocation serves.
  bool pin_in_place(const Operand& operand, Stream stream, bool has_first_pin);

  // For a block that still has its first pin. From then on, whoever pins or unpins it keeps the
  // owner alive during the call.
  void set_owner(ManagedBlock& block, std::shared_ptr<Owner> owner) noexcept;
  void unpin(ManagedBlock& block, Stream stream);

  // For a block that is pinned on `stream`, and whose address goes to code with streams of its own.
  // The host waits if the device may still be moving it.
  void wait_for_move(const ManagedBlock& block, Stream stream);

  // It never moves again. With `unwatch`, the caller keeps the owner alive and may use the address.
  void leave_in_place(ManagedBlock& block, bool unwatch) noexcept;

  // Whether memory is short, and blocks that stay for good take over half of it.
  bool is_crowded();

  // Moves an idle block to far memory before it returns, if it can.
  void move_out(ManagedBlock& block);

  // Evicts idle blocks until this many bytes of near memory are free, for a caller that takes them
  // from the near allocator itself. False if it cannot.
  bool try_make_room(std::size_t size, Stream stream);

  std::size_t bytes_unused_since_last_asked();  // in blocks that could move
  std::size_t live_bytes();
  bool is_pressed();

  // Whether any block has had to move or overflow. It takes no lock.
  bool has_run_short() const noexcept { return evictor_.has_run_short(); }

  OffloadStats stats();
  std::uint64_t allocations() {
    const Guard guard = lock();
    return table_.allocations();
  }
  std::uint64_t failed_allocations() const noexcept { return failed_allocations_; }
  std::uint64_t invalid_frees() const noexcept { return invalid_frees_; }
  void check();

 private:
  Guard lock() noexcept;
  BlockTable::Entry require(Block block) const;
  Block allocate_managed(Guard& guard, std::size_t size, Stream stream);
  bool try_overflow(ManagedBlock& block, Stream stream);

  const OffloaderOptions options_;
  Lock lock_;
  std::uint32_t fork_depth_ = fork_depth();
  UseHistory history_;
  BlockTable table_;
  IdleBlocks idle_{history_};
  Mover mover_;
  Evictor evictor_{mover_, idle_, table_, history_};
  Fetcher fetcher_{evictor_, mover_, idle_, history_};
  Pins pins_{fetcher_, mover_, idle_, table_, history_};
  Work last_asked_ = 0;
  std::uint64_t last_pinned_ = 0;  // a token
  std::atomic<std::uint64_t> failed_allocations_{0};
  std::atomic<std::uint64_t> invalid_frees_{0};
};

}  // namespace tenure::offload
