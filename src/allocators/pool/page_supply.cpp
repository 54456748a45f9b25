#include "allocators/pool/page_supply.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/invariant.hpp"

namespace tenure::pool {
namespace {

constexpr std::size_t largest_pool = 16 * TiB;

// Sorts the runs, and joins those that overlap or touch.
void normalise(std::vector<PageRun>& runs) noexcept {
  std::sort(runs.begin(), runs.end(), [](PageRun a, PageRun b) { return a.first < b.first; });
  std::size_t kept = 0;
  for (const PageRun run : runs) {
    if (kept != 0 && run.first <= runs[kept - 1].end()) {
      PageRun& last = runs[kept - 1];
      last.count = std::max(last.end(), run.end()) - last.first;
    } else {
      runs[kept++] = run;
    }
  }
  runs.erase(runs.begin() + static_cast<std::ptrdiff_t>(kept), runs.end());
}

// Both lists are normalised, and so is the result.
std::vector<PageRun> subtract(const std::vector<PageRun>& runs, const std::vector<PageRun>& cuts) {
  std::vector<PageRun> rest;
  auto cut = cuts.begin();
  for (const PageRun run : runs) {
    std::size_t page = run.first;
    for (; cut != cuts.end() && cut->first < run.end(); ++cut) {
      if (cut->first > page) {
        rest.push_back({page, cut->first - page});
      }
      page = std::max(page, cut->end());
      if (cut->end() > run.end()) {
        break;
      }
    }
    if (page < run.end()) {
      rest.push_back({page, run.end() - page});
    }
  }
  return rest;
}

}  // namespace

std::unique_ptr<PageSupply> PageSupply::try_open(const Parts& parts, std::size_t min_size) {
  Source& source = parts.source;
  const std::size_t page_size = source.traits().page_size;
  const std::size_t most = std::min({parts.limit, source.meter().capacity(), largest_pool});
  if (align_up(min_size, page_size) > most) {
    return nullptr;
  }
  // Without stitching, holes waste addresses even after their pages have gone back.
  std::size_t pages = (source.traits().can_stitch ? most : 2 * most + 16 * GiB) / page_size;
  for (; pages * page_size >= min_size; pages /= 2) {
    if (std::unique_ptr<VirtualMemory> memory = source.try_reserve(pages)) {
      auto supply = std::make_unique<PageSupply>(parts, std::move(memory), pages);
      parts.ranges.set_open_span(supply->table().addresses());
      return supply;
    }
  }
  return nullptr;
}

PageSupply::PageSupply(const Parts& parts, std::unique_ptr<VirtualMemory> memory, std::size_t pages)
    : source_(parts.source),
      ranges_(parts.ranges),
      order_(parts.order),
      limit_pages_(parts.limit / source_.traits().page_size),
      table_(std::move(memory), pages, source_.traits()) {}

bool PageSupply::try_supply(std::span<const PageRun> needed, bool reclaim) {
  find_missing(needed);
  if (missing_.empty()) {
    return true;
  }
  const std::size_t pages = count_pages(missing_);
  const std::size_t shortfall = saturating_subtract(pages, room());
  if (shortfall == 0 && table_.try_commit(missing_)) {
    return true;
  }
  if (!reclaim) {
    return false;
  }
  // With no shortfall, the source had less than it said, and there is no telling how much less.
  std::vector<PageRun> spare = free_runs(needed);
  if (spare.empty() || count_pages(spare) < shortfall) {
    return false;
  }
  release_from(std::move(spare), shortfall != 0 ? shortfall : pages);
  return table_.try_commit(missing_);
}

void PageSupply::undo_supply() noexcept {
  for (const PageRun run : missing_) {
    table_.decommit(run);
  }
}

void PageSupply::release(std::size_t pages) {
  release_from(free_runs({}), pages);
}

std::size_t PageSupply::room() const {
  return std::min(limit_pages_ - table_.committed(), source_.available() / table_.page_size());
}

void PageSupply::find_missing(std::span<const PageRun> needed) {
  missing_.clear();
  for (const PageRun run : needed) {
    table_.find_missing(run, missing_);
  }
  normalise(missing_);
}

// The committed pages that hold no part of a block.
std::vector<PageRun> PageSupply::free_runs(std::span<const PageRun> except) const {
  std::vector<PageRun> runs;
  table_.find_committed(table_.pages_inside(ranges_.range(RangeAllocator::tail)), runs);
  ranges_.visit_holes(table_.page_size(), [&](RangeId, Range hole) {
    table_.find_committed(table_.pages_inside(hole), runs);
    return true;
  });
  std::vector<PageRun> cuts(except.begin(), except.end());
  normalise(runs);
  normalise(cuts);
  return subtract(runs, cuts);
}

void PageSupply::release_from(std::vector<PageRun> runs, std::size_t pages) {
  auto first = runs.end();
  while (first != runs.begin() && pages != 0) {
    --first;
    const std::size_t count = std::min(first->count, pages);
    *first = {first->end() - count, count};
    pages -= count;
  }
  const std::span<const PageRun> chosen(first, runs.end());
  if (!chosen.empty()) {
    order_.finish_frees();
  }
  views_.drop_touching(chosen);
  for (const PageRun run : chosen) {
    table_.decommit(run);
  }
}

void PageSupply::check() const {
  table_.check();
  invariant(table_.committed() <= limit_pages_, "the pool is within its limit");
  std::vector<PageRun> missing;
  ranges_.visit_taken([&](Range range, std::uint32_t) {
    table_.find_missing(table_.pages_touching(range), missing);
  });
  views_.visit([&](const KeptView& view) {
    for (const PageRun run : view.runs) {
      table_.find_missing(run, missing);
    }
  });
  invariant(missing.empty(), "every page under a block or a view has memory");
}

}  // namespace tenure::pool
