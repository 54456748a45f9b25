// Addresses outside the pool's range, with the pool's memory behind them page by page.
//
// Where the source can map a page twice, the pages are taken from the pool and mapped here too.
// Where it cannot, they are committed here, and the pool gives up free ones in their place.
// Destroying it drops every page. Everything needs the pool's lock.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "allocators/pool/space.hpp"

namespace tenure::pool {

class AliasMapping {
 public:
  // The source has virtual memory. Null if there are no addresses, or the pool is frozen.
  static std::unique_ptr<AliasMapping> try_open(Space& space, std::size_t pages);

  AliasMapping(const AliasMapping&) = delete;
  AliasMapping& operator=(const AliasMapping&) = delete;
  virtual ~AliasMapping() = default;

  virtual Address base() const noexcept = 0;
  virtual std::vector<Range> addresses() const = 0;

  // Where a filled page is in the pool's own range too, if it is.
  virtual std::optional<Range> original_of(std::size_t /*page*/) const { return std::nullopt; }

  // Moves `base` to a range of at least this many pages, if the present one is shorter. Every page
  // stays mapped at its earlier addresses too.
  virtual bool try_widen(std::size_t /*pages*/) { return false; }

  // Gives memory to those of the pages that lack it: all or none.
  bool try_fill(PageRun pages, const Consumer& consumer);

  // Orders the consumer after whoever had these pages before, as `try_fill` does for those that it
  // adds.
  virtual bool try_order(PageRun /*pages*/, const Consumer& /*consumer*/) { return true; }

  // No queued work may still use them. Pages that lack memory are passed over.
  void drop(PageRun pages) noexcept;

  std::vector<PageRun> filled_runs() const { return filled_.runs(true, {0, filled_.end()}); }
  std::size_t filled_pages() const noexcept { return filled_.backed_pages(); }
  std::size_t page_count() const noexcept { return filled_.end(); }  // up to the last filled one

 protected:
  explicit AliasMapping(Space& space) noexcept : space_(space) {}

  virtual bool try_add(PageRun pages, const Consumer& consumer) = 0;
  virtual void remove(PageRun pages) noexcept = 0;

  bool is_filled(std::size_t page) const noexcept { return filled_.is_backed(page); }
  Space& space() const noexcept { return space_; }
  PageSupply& supply() const noexcept { return *space_.backing().supply(); }

 private:
  Space& space_;
  PageMap filled_{{}, 1};
};

}  // namespace tenure::pool
