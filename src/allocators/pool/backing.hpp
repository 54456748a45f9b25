// The pool's slow path: everything that puts physical memory behind its ranges, or takes it away.
// The offsets in the range allocator are the source's own addresses. Called under the pool's lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/stream_order.hpp"
#include "ranges/range_allocator.hpp"
#include "tenure/pool.hpp"

namespace tenure::pool {

// How far a block may reach without asking the backing.
struct Bounds {
  Address in_hole = 0;
  Address in_tail = 0;
};

struct Request {
  std::size_t size = 0;  // rounded
  std::uint32_t tag = 0;
  std::size_t peak_live = 0;  // since the last trim, with this request
  std::uint64_t serial = 0;   // the number of allocations so far
};

// What a backing works on. All of it outlives the backing.
struct Parts {
  Source& source;
  RangeAllocator& ranges;
  StreamOrder& order;  // to wait on before free memory is unmapped or released
  std::size_t limit;
};

class Backing {
 public:
  virtual ~Backing() = default;

  virtual Bounds bounds() const noexcept = 0;

  // Empty if there is no room. On failure of either kind, no live block or range has changed.
  virtual Block try_place(const Request& request) = 0;

  // Returns the block's rounded size, or 0 if it is not a live stitched block.
  virtual std::size_t free_stitched(Block block) noexcept = 0;

  virtual void trim(std::size_t keep) = 0;
  virtual std::size_t reserved() const noexcept = 0;

  // The reserved bytes that a trim could give back.
  virtual std::size_t releasable() const = 0;

  // The size of its address range, which is less than it asked for where addresses are scarce.
  virtual std::size_t address_space() const noexcept { return unlimited; }

  // Fills in what it knows: the reserved bytes, their peak, and the stitching figures.
  virtual void report(PoolStats& stats) const noexcept = 0;

  // Returns the requested bytes of the live stitched blocks.
  virtual std::size_t check() const = 0;
};

// For a source with virtual memory.
std::unique_ptr<Backing> make_paged_backing(const Parts& parts);

// For any source: it grows by whole storages.
std::unique_ptr<Backing> make_storage_backing(const Parts& parts);

}  // namespace tenure::pool
