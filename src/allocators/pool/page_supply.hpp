// Moves physical pages between a source and the pool's addresses, within the limit.
//
// The range allocator knows nothing of this: after a trim, a hole may lack memory, and gets it
// again when a block lands there. Not thread-safe.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "allocators/pool/backing.hpp"
#include "allocators/pool/page_table.hpp"
#include "allocators/pool/view_cache.hpp"

namespace tenure::pool {

class PageSupply {
 public:
  // Reserves the pool's addresses, and makes them the open span of `ranges`. Null if there are not
  // even `min_size` bytes of them.
  static std::unique_ptr<PageSupply> try_open(const Parts& parts, std::size_t min_size);

  PageSupply(const Parts& parts, std::unique_ptr<VirtualMemory> memory, std::size_t pages);

  const PageTable& table() const noexcept { return table_; }
  ViewCache& views() noexcept { return views_; }
  const ViewCache& views() const noexcept { return views_; }

  // Gives memory to those pages of `needed` that lack it. With `reclaim`, free pages elsewhere go
  // back to the source first if the limit or the source leaves no other way.
  bool try_supply(std::span<const PageRun> needed, bool reclaim);

  // Takes back what the last `try_supply` added.
  void undo_supply() noexcept;

  // Gives back up to this many free pages, from the top down.
  void release(std::size_t pages);

  std::size_t releasable_pages() const { return count_pages(free_runs({})); }

  void check() const;

 private:
  std::size_t room() const;
  void find_missing(std::span<const PageRun> needed);
  std::vector<PageRun> free_runs(std::span<const PageRun> except) const;
  void release_from(std::vector<PageRun> runs, std::size_t pages);

  Source& source_;
  const RangeAllocator& ranges_;
  StreamOrder& order_;
  std::size_t limit_pages_;
  PageTable table_;
  ViewCache views_{table_, order_};
  std::vector<PageRun> missing_;
};

}  // namespace tenure::pool
