// Carries out the policy's methods, on a source with virtual memory.
#include <algorithm>
#include <vector>

#include "allocators/pool/backing/page_supply.hpp"
#include "allocators/pool/policy/placement.hpp"
#include "allocators/pool/policy/planner.hpp"
#include "allocators/pool/policy/policy.hpp"
#include "allocators/pool/token.hpp"

namespace tenure::pool {
namespace {

class PagedBacking final : public Backing {
 public:
  explicit PagedBacking(const Parts& parts)
      : parts_(parts),
        ranges_(parts.ranges),
        can_stitch_(parts.source.traits().can_stitch && parts.options.stitching),
        can_remap_(parts.source.traits().has_handles),
        policy_({can_stitch_, can_remap_, parts.options.slack}) {}

  Bounds bounds() const noexcept override {
    return supply_
               ? Bounds{gaps().backed_below(), std::min(backed_tail(), tail_at(policy_.ceiling())),
                        policy_.tiny_size()}
               : Bounds{};
  }

  bool is_backed(Piece spot) const override {
    return supply_ && map().count_missing(map().pages_touching(spot.range)) == 0;
  }

  Address backed_tail() const noexcept override {
    return supply_ ? std::min(gaps().backed_below(), map().address_of(map().end())) : 0;
  }

  Address spare_tail(const Request& request) const noexcept override {
    if (!supply_ || request.plain_within != 0) {
      return supply_ ? tail_at(request.plain_within) : 0;
    }
    return std::max(backed_tail(), tail_at(policy_.ceiling(request.peak)));
  }

  std::optional<Extent> try_place(const Request& request) override {
    if (try_open_supply(request.size) == nullptr) {
      return {};
    }
    gaps().hide();
    const Piece spot = best_spot(ranges_, request.size);
    if (request.plain_within != 0) {
      const bool allowed = spot.hole != tail || spot.range.end() <= spare_tail(request);
      return allowed ? try_place_at(request, spot) : std::nullopt;
    }
    const Miss miss{request.size, request.peak, spot.hole == tail ? footprint(spot.range) : 0};
    const Undo finally([&] { gaps().hide(); });
    for (const Method method : policy_.methods(miss)) {
      Outcome outcome;
      if (const auto extent = attempt(method, request, outcome)) {
        policy_.note_served(miss, method, outcome.mapped);
        return extent;
      }
      if (outcome.may_wait && parts_.options.wait && parts_.tracker.blocking_wait(request.since)) {
        break;
      }
      gaps().hide();
    }
    return {};
  }

  std::optional<Extent> try_place_at(const Request& request, Piece spot) override {
    const Undo finally([&] { gaps().hide(); });
    const auto extent = try_plain(request, spot, false);
    if (extent && request.plain_within != 0) {
      policy_.raise_ceiling(footprint(spot.range));
    }
    return extent;
  }

  bool try_reserve(std::size_t size) override {
    if (try_open_supply(size) == nullptr || !supply_->try_grow_to(size)) {
      return false;
    }
    gaps().hide();
    policy_.raise_ceiling(reserved());
    return true;
  }

  void trim(std::size_t keep) override {
    if (reserved() > keep) {
      supply_->release(divide_up(reserved() - keep, map().page_size()));
    }
  }

  void start_afresh() noexcept override { policy_.reset(); }
  std::size_t reserved() const noexcept override { return supply_ ? supply_->reserved() : 0; }

  std::size_t peak_reserved() const noexcept override {
    return supply_ ? supply_->peak_reserved() : 0;
  }

  std::size_t releasable() const override {
    return supply_ ? map().bytes(supply_->releasable_pages()) : 0;
  }

  void reset_peak() noexcept override {
    if (supply_) {
      supply_->reset_peak();
    }
  }

  PageSupply* supply() const noexcept override { return supply_.get(); }

  PageSupply* try_open_supply(std::size_t min_size) override {
    if (!supply_ && (supply_ = PageSupply::try_open(parts_, min_size))) {
      planner_.emplace(ranges_, map());
    }
    return supply_.get();
  }

  std::vector<Range> backed_ranges() const override {
    std::vector<Range> backed;
    if (supply_) {
      map().visit(true, {0, map().end()},
                  [&](PageRun run) { backed.push_back(map().range_of(run)); });
    }
    return backed;
  }

  BlockBacking describe(const Extent& extent) const override {
    const auto backing = [&](bool aliased, std::size_t handles, Range range) {
      return BlockBacking{aliased ? BlockBacking::Kind::stitched_pages : BlockBacking::Kind::pages,
                          handles,
                          {parts_.source.place(), range.offset, range.size}};
    };
    if (const StitchedMapping* stitch = extent.stitch) {
      return backing(true, map().split_into_handles(stitch->runs).size(), stitch->addresses);
    }
    if (extent.range.offset - map().addresses().offset < map().addresses().size) {
      const PageRun run = map().handles_touching(extent.range);
      return backing(false, map().split_into_handles({&run, 1}).size(), map().range_of(run));
    }
    // A feature's own addresses have handles of one page.
    const Address first = align_down(extent.range.offset, map().page_size());
    const std::size_t pages = divide_up(extent.range.end() - first, map().page_size());
    return backing(parts_.source.traits().can_stitch, pages, {first, map().bytes(pages)});
  }

  void check() const override {
    if (supply_) {
      map().check();
      gaps().check();
      supply_->stitches().check();
    }
  }

 private:
  static constexpr RangeId tail = RangeAllocator::tail;

  struct Outcome {
    std::size_t mapped = 0;  // bytes, other than new ones
    bool may_wait = false;   // a host wait is better than the methods that follow
  };

  Gaps& gaps() const noexcept { return supply_->gaps(); }
  const PageMap& map() const noexcept { return supply_->map(); }

  // A footprint is an offset in the tail, less the gaps below it, in whole pages.
  std::size_t footprint(Range block) const noexcept {
    return saturating_subtract(map().bytes(map().pages_touching(block).end()),
                               gaps().hidden_bytes());
  }

  Address tail_at(std::size_t footprint) const noexcept {
    const Range all = map().addresses();
    const std::size_t offset = saturating_add(footprint, gaps().hidden_bytes());
    return all.offset + align_down(std::min(offset, all.size), map().page_size());
  }

  std::optional<Extent> attempt(Method method, const Request& request, Outcome& outcome) {
    switch (method) {
      case Method::grow:
        return try_grow(request);
      case Method::stitch:
      case Method::stitch_at_limit:
        return can_stitch_ ? try_stitch(request, method == Method::stitch_at_limit, outcome)
                           : std::nullopt;
      case Method::remap:
      case Method::remap_at_limit:
        return can_remap_ ? try_remap(request, method == Method::remap_at_limit, outcome)
                          : std::nullopt;
      case Method::refill:
        return try_refill(request, outcome);
      case Method::exchange:
        return try_exchange(request);
    }
    return {};
  }

  std::optional<Extent> try_plain(const Request& request, Piece spot, bool exchange) {
    if (spot.range.end() > map().addresses().end()) {
      return {};
    }
    ranges_.prepare(1);
    const RangeId id = ranges_.take(spot.hole, spot.range, request.stamp);
    return try_back(request, id, exchange);
  }

  // Frees the range if it fails.
  std::optional<Extent> try_back(const Request& request, RangeId id, bool exchange) {
    Undo undo([&] { ranges_.free(id); });
    const Range range = ranges_.range(id);
    const PageRun pages = map().pages_touching(range);
    const std::size_t least = parts_.options.handle_size ? 0 : least_growth(request.peak);
    if (!supply_->try_back({&pages, 1}, {request.size, least, exchange})) {
      return {};
    }
    undo.dismiss();
    return Extent{id, range};
  }

  // New memory goes into the gaps first, or the pool would creep through its addresses.
  std::optional<Extent> try_grow(const Request& request) {
    if (const Piece spot = best_spot(ranges_, request.size);
        gaps().hidden_bytes() == 0 || is_backed(spot)) {
      return try_plain(request, spot, false);
    }
    gaps().show();
    return try_plain(request, best_spot(ranges_, request.size), false);
  }

  std::optional<Extent> try_stitch(const Request& request, bool at_limit, Outcome& outcome) {
    std::span<Piece> pieces = planner_->plan_stitch(request.size, at_limit);
    if (pieces.empty() && at_limit && ranges_.range(tail).size < request.size) {
      gaps().show();  // their addresses can take the new memory too
      pieces = planner_->plan_stitch(request.size, true);
    }
    if (pieces.empty()) {
      return {};
    }
    runs_.clear();
    for (const Piece& piece : pieces) {
      runs_.push_back(map().handles_touching(piece.range));
    }
    const std::size_t offset = pieces.front().range.offset - map().address_of(runs_.front().first);
    std::sort(pieces.begin(), pieces.end(),
              [](const Piece& a, const Piece& b) { return a.range.offset < b.range.offset; });
    ranges_.prepare(pieces.size());
    taken_.reserve(pieces.size());
    const Undo free_unless_used([&] { ranges_.free_all(taken_); });
    for (const Piece& piece : pieces) {
      taken_.push_back(ranges_.take(piece.hole, piece.range, piece_stamp));
    }
    StitchedMapping* stitch = supply_->stitches().find(runs_);
    if (stitch == nullptr) {
      stitch = try_make_stitch(request, at_limit);
      outcome.mapped = request.size;
    }
    if (stitch == nullptr) {
      return {};
    }
    supply_->stitches().hand_out(*stitch, taken_);
    return Extent{.id = make_id(IdKind::stitched, 0),
                  .range = {stitch->addresses.offset + offset, request.size},
                  .stitch = stitch};
  }

  // If it fails, the pool is no larger than it was.
  StitchedMapping* try_make_stitch(const Request& request, bool exchange) {
    const std::size_t before = reserved();
    if (parts_.options.freeze || !supply_->try_back(runs_, {request.size, 0, exchange})) {
      return nullptr;
    }
    Undo undo([&] {
      ranges_.free_all(taken_);
      succeeds([&] { trim(before); });
    });
    StitchedMapping* stitch = supply_->stitches().try_make(runs_);
    if (stitch != nullptr) {
      undo.dismiss();
    }
    return stitch;
  }

  // The block goes to the tail. At the limit, whatever room is left is used first.
  std::optional<Extent> try_remap(const Request& request, bool at_limit, Outcome& outcome) {
    const Piece spot = best_spot(ranges_, request.size);
    const PageRun pages = map().pages_touching(spot.range);
    if (parts_.options.freeze || spot.hole != tail || pages.first > map().end() ||
        spot.range.end() > map().addresses().end() || gaps().backed_below() != unlimited) {
      return {};
    }
    const std::size_t shortfall =
        saturating_subtract(pages.end(), map().end() + (at_limit ? supply_->room() : 0));
    const std::size_t spare = can_stitch_ ? remap_spare(request.size) / map().page_size() : 0;
    const std::vector<PageRun> runs = planner_->plan_remap(shortfall, spare);
    const auto is_idle = [&](PageRun run) { return parts_.pending.require(map().range_of(run)); };
    if (count_pages(runs) < shortfall || !std::all_of(runs.begin(), runs.end(), is_idle)) {
      outcome.may_wait = at_limit && !runs.empty();
      return {};
    }
    ranges_.prepare(1);
    const RangeId id = ranges_.take(tail, spot.range, request.stamp);
    Undo undo([&] { ranges_.free(id); });
    if (!runs.empty() && !supply_->try_remap(runs)) {
      return {};
    }
    undo.dismiss();
    outcome.mapped = map().bytes(count_pages(runs));
    return try_back(request, id, false);
  }

  std::optional<Extent> try_refill(const Request& request, Outcome& outcome) {
    const bool tail_is_short = ranges_.range(tail).size < request.size;
    if (gaps().hidden_bytes() == 0 || (is_cheap_to_stitch(request.size) && !tail_is_short)) {
      return {};
    }
    gaps().show();
    const Piece spot = best_spot(ranges_, request.size);
    outcome.may_wait = spot.hole != tail;
    return spot.hole != tail ? try_plain(request, spot, true) : std::nullopt;
  }

  // The last resort. A handle that a neighbour holds already may spare the one that is lacking, and
  // a page that a paused neighbour gave up may cost one more. At the tail it pins no free handle.
  std::optional<Extent> try_exchange(const Request& request) {
    gaps().show();
    if (const auto extent = try_plain(request, best_spot(ranges_, request.size), true)) {
      return extent;
    }
    Piece best;
    std::size_t fewest = unlimited;
    const auto consider = [&](RangeId id, Range free, Address start) {
      if (start + request.size <= free.end()) {
        // What it would take from the free handles and the room together.
        const PageRun own = map().handles_touching({start, request.size});
        const PageRun whole = map().handles_inside(free);
        const PageRun shared[] = {{own.first, saturating_subtract(whole.first, own.first)},
                                  {whole.end(), saturating_subtract(own.end(), whole.end())}};
        const std::size_t cost =
            own.count - std::min(own.count, count_pages(shared)) + supply_->count_missing(shared);
        if (cost < fewest) {
          best = {id, {start, request.size}};
          fewest = cost;
        }
      }
    };
    const auto consider_ends = [&](RangeId id, Range free) {
      consider(id, free, free.offset);
      consider(id, free, map().address_of(map().handles_inside(free).first));
      consider(id, free,
               id != tail ? free.end() - request.size
                          : std::max(free.offset, map().address_of(map().end())));
      return true;
    };
    consider_ends(tail, ranges_.range(tail));
    ranges_.visit_holes(request.size, consider_ends);
    return fewest != unlimited ? try_plain(request, best, true) : std::nullopt;
  }

  Parts parts_;
  RangeAllocator& ranges_;
  const bool can_stitch_;
  const bool can_remap_;
  Policy policy_;
  std::unique_ptr<PageSupply> supply_;  // made by the first request, so an idle pool costs nothing
  std::optional<Planner> planner_;
  std::vector<PageRun> runs_;
  std::vector<RangeId> taken_;
};

}  // namespace

std::unique_ptr<Backing> make_paged_backing(const Parts& parts) {
  return std::make_unique<PagedBacking>(parts);
}

}  // namespace tenure::pool
