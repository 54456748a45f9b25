// Makes room in near memory, on demand and ahead of it.
//
// Every call is made under the scheduler's lock, and releases it to wait or to call the near
// allocator or an owner. So any block that is not claimed may have changed afterwards. The stream
// is not capturing, and gets the memory that is freed.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "base/unlocked.hpp"
#include "offload/budget.hpp"
#include "offload/holes.hpp"
#include "offload/lookahead.hpp"
#include "offload/mover.hpp"
#include "os/lock.hpp"
#include "tenure/pool.hpp"

namespace tenure::offload {

using Guard = std::unique_lock<Lock>;

class Evictor {
 public:
  Evictor(Mover& mover, IdleBlocks& idle, const BlockTable& table, const UseHistory& history)
      : mover_(mover), idle_(idle), table_(table), history_(history) {}

  bool is_pressed() const noexcept { return budget_.is_pressed(); }
  bool has_run_short() const noexcept { return has_run_short_; }  // it needs no lock
  Outlook outlook();

  // Empty if evicting cannot make room. Throws `io` if a copy that would have made it has failed.
  Block try_allocate(Guard& guard, std::size_t size, std::size_t alignment, Stream stream);

  // The next three touch only blocks beyond that distance. The first makes `size` bytes droppable.
  // The second makes room for as many from finished copies, and says whether that was enough.
  void copy_out_ahead(std::size_t size, Work beyond);
  bool drop_copied(Guard& guard, std::size_t size, Work beyond, Stream stream);
  Block try_allocate_ahead(Guard& guard, std::size_t size, Work beyond, Stream stream);

  // Takes the near memory of the blocks that the caller has evicted.
  void drop_evicted(Guard& guard);

  // False if the block has lost that copy meanwhile. A copy that has failed is discarded.
  bool wait_for_copy(Guard& guard, ManagedBlock& block, Stream stream);

 private:
  std::size_t shortfall(std::size_t size) const noexcept;
  std::vector<Occupant> list_occupants(Work beyond);
  void note_refusal(Guard& guard, std::size_t size);
  Pool* pool_that_would_stitch(std::size_t size) const;
  Block try_make_hole(Guard& guard, Pool& pool, std::size_t size, Work beyond, Stream stream);
  bool evict_one(Guard& guard, std::size_t shortfall, Stream stream);
  void copy_out(std::size_t size, Work beyond);
  std::shared_ptr<ManagedBlock> choose_droppable(Work beyond, bool may_wait) const;
  bool drop(Guard& guard, ManagedBlock& block, Stream stream);

  Mover& mover_;
  IdleBlocks& idle_;
  const BlockTable& table_;
  const UseHistory& history_;
  Budget budget_{history_};
  std::atomic<bool> has_run_short_ = false;
  bool recycles_pages_ = false;
  bool copies_fail_ = false;  // so none is started ahead of need, until one has succeeded
};

}  // namespace tenure::offload
