#include "allocators/pool/features/alias_mapping.hpp"

#include <algorithm>
#include <utility>

#include "base/undo.hpp"

namespace tenure::pool {
namespace {

class SharedPages final : public AliasMapping {
 public:
  explicit SharedPages(Space& space) noexcept : AliasMapping(space) {}

  ~SharedPages() override {
    drop({0, page_count()});
    for (const Alias& alias : aliases_) {
      memory().unreserve_alias(alias.address, alias.pages);
    }
  }

  Address base() const noexcept override { return aliases_.back().address; }

  std::vector<Range> addresses() const override {
    std::vector<Range> all;
    all.reserve(aliases_.size());
    for (const Alias& alias : aliases_) {
      all.push_back({alias.address, map().bytes(alias.pages)});
    }
    return all;
  }

  std::optional<Range> original_of(std::size_t page) const override {
    return space().heap.ranges.range(ranges_[page]);
  }

  bool try_widen(std::size_t pages) override {
    if (!aliases_.empty() && pages <= aliases_.back().pages) {
      return true;
    }
    const std::vector<PageRun> runs = filled_runs();
    aliases_.reserve(aliases_.size() + 1);
    const std::size_t size = aliases_.empty() ? pages : 4 * pages;
    const auto address = space().options.freeze ? std::nullopt : memory().try_reserve_alias(size);
    if (!address) {
      return false;
    }
    const Alias alias{*address, size};
    std::size_t mapped = 0;
    Undo undo([&] {
      for (const PageRun run : std::span(runs).first(mapped)) {
        unmap(alias, run);
      }
      memory().unreserve_alias(alias.address, alias.pages);
    });
    for (; mapped < runs.size(); ++mapped) {
      if (!try_map(alias, runs[mapped])) {
        return false;
      }
    }
    undo.dismiss();
    aliases_.push_back(alias);
    return true;
  }

  bool try_order(PageRun pages, const Consumer& consumer) override {
    for (std::size_t page = pages.first; page < std::min(pages.end(), page_count()); ++page) {
      if (is_filled(page) &&
          !space().pending.try_order(space().heap.ranges.range(ranges_[page]), consumer)) {
        return false;
      }
    }
    return true;
  }

 private:
  struct Alias {
    Address address = 0;
    std::size_t pages = 0;

    std::size_t shown(PageRun run) const noexcept {
      return saturating_subtract(std::min(run.end(), pages), run.first);
    }
  };

  const PageMap& map() const noexcept { return supply().map(); }
  VirtualMemory& memory() const noexcept { return supply().memory(); }

  bool try_add(PageRun pages, const Consumer& consumer) override {
    ranges_.resize(std::max(ranges_.size(), pages.end()));
    std::vector<RangeId> taken;
    if (!space().try_take_pages(pages.count, consumer, taken)) {
      return false;
    }
    std::copy(taken.begin(), taken.end(), &ranges_[pages.first]);
    space().set_aside += map().bytes(pages.count);
    std::size_t mapped = 0;
    Undo undo([&] { remove_from(std::span(aliases_).first(mapped), pages); });
    for (; mapped < aliases_.size(); ++mapped) {
      if (!try_map(aliases_[mapped], pages)) {
        return false;
      }
    }
    undo.dismiss();
    return true;
  }

  void remove(PageRun pages) noexcept override { remove_from(aliases_, pages); }

  void remove_from(std::span<const Alias> aliases, PageRun pages) noexcept {
    for (const Alias& alias : aliases) {
      unmap(alias, pages);
    }
    for (std::size_t page = pages.first; page < pages.end(); ++page) {
      space().heap.ranges.free(ranges_[page]);
    }
    space().set_aside -= map().bytes(pages.count);
  }

  bool try_map(const Alias& alias, PageRun pages) {
    std::vector<PageRun> runs;
    for (const RangeId id : std::span(ranges_).subspan(pages.first, alias.shown(pages))) {
      const PageRun page = map().pages_touching(space().heap.ranges.range(id));
      if (!runs.empty() && runs.back().end() == page.first) {
        ++runs.back().count;
      } else {
        runs.push_back(page);
      }
    }
    const Address to = alias.address + map().bytes(pages.first);
    return runs.empty() || space().window.run([&] { return memory().try_map_pages(to, runs); });
  }

  void unmap(const Alias& alias, PageRun pages) noexcept {
    if (alias.shown(pages) != 0) {
      memory().unmap_pages(alias.address + map().bytes(pages.first), alias.shown(pages));
    }
  }

  std::vector<Alias> aliases_;   // each filled page is mapped in all that reach it
  std::vector<RangeId> ranges_;  // by page
};

class OwnPages final : public AliasMapping {
 public:
  OwnPages(Space& space, std::unique_ptr<VirtualMemory> memory) noexcept
      : AliasMapping(space), memory_(std::move(memory)) {}

  ~OwnPages() override { drop({0, page_count()}); }

  Address base() const noexcept override { return memory_->base(); }

  std::vector<Range> addresses() const override {
    return {{base(), supply().map().bytes(page_count())}};
  }

 private:
  bool try_add(PageRun pages, const Consumer& /*consumer*/) override {
    if (pages.count > supply().room() + supply().releasable_pages()) {
      return false;
    }
    supply().release(pages.count);
    if (pages.count > supply().room() || !memory_->try_commit(pages)) {
      return false;
    }
    supply().add_elsewhere(pages.count);
    space().set_aside += supply().map().bytes(pages.count);
    return true;
  }

  void remove(PageRun pages) noexcept override {
    memory_->decommit(pages);
    supply().subtract_elsewhere(pages.count);
    space().set_aside -= supply().map().bytes(pages.count);
  }

  std::unique_ptr<VirtualMemory> memory_;
};

}  // namespace

std::unique_ptr<AliasMapping> AliasMapping::try_open(Space& space, std::size_t pages) {
  if (space.options.freeze || space.backing().try_open_supply(0) == nullptr) {
    return nullptr;
  }
  if (!space.source.traits().can_stitch) {
    std::unique_ptr<VirtualMemory> memory = space.source.try_reserve(pages);
    return memory ? std::make_unique<OwnPages>(space, std::move(memory)) : nullptr;
  }
  auto mapping = std::make_unique<SharedPages>(space);
  return mapping->try_widen(pages) ? std::move(mapping) : nullptr;
}

bool AliasMapping::try_fill(PageRun pages, const Consumer& consumer) {
  if (pages.count > space_.source.meter().capacity() / supply().map().page_size()) {
    return false;
  }
  filled_.prepare(pages.end());
  const std::vector<PageRun> missing = filled_.runs(false, pages);
  Undo undo(
      [&] { std::for_each(missing.begin(), missing.end(), [&](PageRun run) { drop(run); }); });
  for (const PageRun run : missing) {
    if (space_.options.freeze || !try_add(run, consumer)) {
      return false;
    }
    filled_.add(run, 1);
  }
  undo.dismiss();
  return true;
}

void AliasMapping::drop(PageRun pages) noexcept {
  filled_.visit(true, pages, [&](PageRun run) {
    remove(run);
    filled_.remove(run);
  });
}

}  // namespace tenure::pool
