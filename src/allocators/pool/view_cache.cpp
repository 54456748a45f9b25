#include "allocators/pool/view_cache.hpp"

#include <algorithm>
#include <utility>

#include "base/undo.hpp"
#include "core/page_count.hpp"

namespace tenure::pool {
namespace {

std::uint64_t hash_of(std::span<const PageRun> runs) noexcept {
  std::uint64_t hash = 0;
  for (const PageRun run : runs) {
    hash = (hash ^ hash >> 29 ^ run.first ^ run.count << 32) * 0x9e3779b97f4a7c15;
  }
  return hash;
}

bool overlaps(PageRun run, std::span<const PageRun> sorted) noexcept {
  const auto next = std::partition_point(sorted.begin(), sorted.end(),
                                         [&](PageRun other) { return other.end() <= run.first; });
  return next != sorted.end() && next->first < run.end();
}

}  // namespace

ViewCache::~ViewCache() {
  for (const std::unique_ptr<KeptView>& view : slots_) {
    if (view) {
      drop(*view);
    }
  }
}

KeptView* ViewCache::find(std::span<const PageRun> runs) noexcept {
  const auto [first, last] = by_hash_.equal_range(hash_of(runs));
  for (auto entry = first; entry != last; ++entry) {
    KeptView& view = *entry->second;
    if (std::equal(runs.begin(), runs.end(), view.runs.begin(), view.runs.end())) {
      view.last_use = ++clock_;
      return &view;
    }
  }
  return nullptr;
}

KeptView* ViewCache::at(std::uint32_t slot) const noexcept {
  return slot < slots_.size() ? slots_[slot].get() : nullptr;
}

KeptView* ViewCache::try_make(std::span<const PageRun> runs) {
  const std::size_t pages = count_pages(runs);
  while (too_many(runs.size(), pages) && drop_coldest()) {
  }
  if (too_many(runs.size(), pages)) {
    const auto idle = std::count_if(slots_.begin(), slots_.end(),
                                    [](const auto& view) { return view && view->idle(); });
    overflow_ = 2 * static_cast<std::size_t>(idle) > size();
  }

  // All that can throw comes before the mapping.
  if (empty_slots_.empty()) {
    if (empty_slots_.capacity() <= slots_.size()) {
      empty_slots_.reserve(2 * slots_.size() + 1);
    }
    slots_.emplace_back();
    empty_slots_.push_back(static_cast<std::uint32_t>(slots_.size() - 1));
  }
  auto view = std::make_unique<KeptView>();
  view->runs.assign(runs.begin(), runs.end());
  view->pieces.reserve(runs.size());
  const auto entry = by_hash_.emplace(hash_of(runs), view.get());
  Undo undo([&] { by_hash_.erase(entry); });

  std::optional<Address> address = pages_.memory().try_map_view(runs);
  if (!address && drop_all()) {
    address = pages_.memory().try_map_view(runs);
  }
  if (!address) {
    return nullptr;
  }
  undo.dismiss();
  const std::uint32_t slot = empty_slots_.back();
  empty_slots_.pop_back();
  view->address = *address;
  view->slot = slot;
  view->last_use = ++clock_;
  mapped_pages_ += pages;
  mapped_runs_ += runs.size();
  slots_[slot] = std::move(view);
  return slots_[slot].get();
}

void ViewCache::drop_touching(std::span<const PageRun> sorted) noexcept {
  for (const std::unique_ptr<KeptView>& view : slots_) {
    if (view && view->idle() && std::any_of(view->runs.begin(), view->runs.end(), [&](PageRun run) {
          return overlaps(run, sorted);
        })) {
      drop(*view);
    }
  }
}

bool ViewCache::too_many(std::size_t runs, std::size_t pages) const noexcept {
  return mapped_runs_ + runs > max_runs ||
         mapped_pages_ + pages > max_pages_per_page * pages_.committed();
}

bool ViewCache::can_drop(const KeptView& view) {
  return view.idle() && pending_.require({view.address, pages_.bytes(count_pages(view.runs))});
}

// A scan, which costs less than the driver calls that follow it.
bool ViewCache::drop_coldest() {
  KeptView* coldest = nullptr;
  for (const std::unique_ptr<KeptView>& view : slots_) {
    if (view && (coldest == nullptr || view->last_use < coldest->last_use) && can_drop(*view)) {
      coldest = view.get();
    }
  }
  if (coldest != nullptr) {
    drop(*coldest);
  }
  return coldest != nullptr;
}

bool ViewCache::drop_all() {
  const std::size_t before = size();
  for (const std::unique_ptr<KeptView>& view : slots_) {
    if (view && can_drop(*view)) {
      drop(*view);
    }
  }
  return size() < before;
}

void ViewCache::unmap(KeptView& view) noexcept {
  if (std::exchange(view.mapped, false)) {
    pages_.memory().unmap_pages(view.address, count_pages(view.runs));
  }
}

bool ViewCache::try_remap(KeptView& view) {
  view.mapped = view.mapped || pages_.memory().try_map_pages(view.address, view.runs);
  return view.mapped;
}

void ViewCache::drop(KeptView& view) noexcept {
  const std::size_t pages = count_pages(view.runs);
  pages_.poison().lift(view.address, pages_.bytes(pages));
  unmap(view);
  pages_.memory().unreserve_view(view.address, pages);
  mapped_pages_ -= pages;
  mapped_runs_ -= view.runs.size();
  auto entry = by_hash_.equal_range(hash_of(view.runs)).first;
  while (entry->second != &view) {
    ++entry;
  }
  by_hash_.erase(entry);
  empty_slots_.push_back(view.slot);
  slots_[view.slot].reset();
}

}  // namespace tenure::pool
