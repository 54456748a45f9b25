// The pool's slow path: everything that puts physical memory behind its ranges, or takes it away.
// The offsets in the range allocator are the source's own addresses. Called under the pool's lock.
//
// Nothing here waits. Memory that queued work may still use is passed over, and its marks are
// `require`d, so that the caller can wait for one and try again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "allocators/pool/backing/driver_window.hpp"
#include "allocators/pool/pending.hpp"
#include "allocators/pool/policy/placement.hpp"
#include "base/poison.hpp"
#include "ranges/range_allocator.hpp"
#include "tenure/pool.hpp"

namespace tenure::pool {

class PageSupply;
class Suballocator;
struct StitchedMapping;

// Bytes that have an owner, live or not.
struct Extent {
  std::uint32_t id = 0;           // as in a token
  Range range;                    // its addresses, rounded
  Suballocator* owner = nullptr;  // null for the pool itself
  StitchedMapping* stitch = nullptr;
};

// How far a block may reach without asking the backing.
struct Bounds {
  Address in_hole = 0;
  Address in_tail = 0;
  std::size_t tiny_size = tiny_size_for(0);
  bool segregated = false;  // small and large blocks keep to separate storages
};

struct Request {
  std::size_t size = 0;  // rounded
  std::uint32_t stamp = 0;
  std::size_t peak = 0;             // of the bytes in use since the last trim, with this request
  std::uint64_t since = unlimited;  // it waits of its own accord only for marks up to this time

  // Unless this is 0, it is neither stitched nor made room for, and the pool may grow to this size.
  std::size_t plain_within = 0;
};

// What a backing works on. All of it outlives the backing.
struct Parts {
  Source& source;
  RangeAllocator& ranges;
  StreamTracker& tracker;
  PendingFrees& pending;
  DriverWindow& window;
  const PoolOptions& options;  // the limit and `freeze` change as it runs

  Poison poison() const noexcept { return Poison(source.place().host_accessible()); }
};

class Backing {
 public:
  virtual ~Backing() = default;

  virtual Bounds bounds() const noexcept = 0;

  // Where the policy puts a block, with or without memory there.
  Piece best_spot(const RangeAllocator& ranges, std::size_t size) const noexcept {
    return spot_in(ranges, ranges.find(size), size, bounds().tiny_size);
  }

  virtual bool is_backed(Piece spot) const = 0;

  // How far into the tail there is memory, and how far it is worth growing to spare a wait.
  virtual Address backed_tail() const noexcept { return 0; }
  virtual Address spare_tail(const Request& /*request*/) const noexcept { return 0; }

  // Empty if there is no room. On failure of either kind, no live block or range has changed.
  virtual std::optional<Extent> try_place(const Request& request) = 0;
  virtual std::optional<Extent> try_place_at(const Request& request, Piece spot) = 0;

  virtual bool try_reserve(std::size_t size) = 0;
  virtual void trim(std::size_t keep) = 0;
  virtual std::size_t reserved() const noexcept = 0;
  virtual std::size_t peak_reserved() const noexcept = 0;
  virtual void start_afresh() noexcept {}
  virtual void reset_peak() noexcept = 0;

  // The reserved bytes that a trim could give back.
  virtual std::size_t releasable() const = 0;

  // Null without virtual memory, and until its addresses have been reserved, which the second does.
  virtual PageSupply* supply() const noexcept { return nullptr; }
  virtual PageSupply* try_open_supply(std::size_t /*min_size*/) { return nullptr; }

  // The parts of the pool's own range that have memory.
  virtual std::vector<Range> backed_ranges() const = 0;

  // What lies behind a block.
  virtual BlockBacking describe(const Extent& extent) const = 0;

  virtual void check() const = 0;
};

// For a source with virtual memory.
std::unique_ptr<Backing> make_paged_backing(const Parts& parts);

// For any source: it grows by whole storages.
std::unique_ptr<Backing> make_storage_backing(const Parts& parts);

}  // namespace tenure::pool
