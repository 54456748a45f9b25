// Without virtual memory, each storage is a closed span, and goes back only when it is wholly free.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "allocators/pool/backing/backing.hpp"
#include "allocators/pool/policy/placement.hpp"
#include "allocators/pool/token.hpp"
#include "base/invariant.hpp"
#include "base/poison.hpp"
#include "os/mapping.hpp"

namespace tenure::pool {
namespace {

class StorageBacking final : public Backing {
 public:
  explicit StorageBacking(const Parts& parts)
      : parts_(parts), source_(parts.source), ranges_(parts.ranges) {}

  ~StorageBacking() override {
    for (const auto& [address, storage] : storages_) {
      parts_.poison().lift(address, storage.size());
    }
  }

  Bounds bounds() const noexcept override {
    return {.in_hole = unlimited, .segregated = segregates()};
  }
  bool is_backed(Piece spot) const override { return spot.hole != tail; }

  std::optional<Extent> try_place(const Request& request) override {
    RangeId hole = find_suitable(request);
    if (hole == tail && try_add_usual(request)) {
      hole = find_suitable(request);
    }
    if (hole == tail && (hole = ranges_.find_exactly(request.size)) == tail) {
      make_room_and_add(request);
      hole = ranges_.find_exactly(request.size);
    }
    if (hole == tail) {
      return std::nullopt;
    }
    const Piece front{hole, {ranges_.range(hole).offset, request.size}};
    return try_place_at(request, is_segregated(request)
                                     ? front
                                     : spot_in(ranges_, hole, request.size, tiny_size_for(0)));
  }

  std::optional<Extent> try_place_at(const Request& request, Piece spot) override {
    ranges_.prepare(1);
    return Extent{ranges_.take(spot.hole, spot.range, request.stamp), spot.range};
  }

  bool try_reserve(std::size_t size) override {
    if (size > reserved_) {
      const std::size_t lack = align_up(size - reserved_, Pool::alignment);
      if (lack > room() || !try_add(lack)) {
        return false;
      }
    }
    for (const auto& [address, storage] : storages_) {
      if (storage.place().host_accessible() && !storage.place().device_accessible()) {
        Mapping::unowned(align_down(address, system_page_size())).populate(0, storage.size());
      }
    }
    floor_ = std::max(floor_, size);
    return true;
  }

  // Giving a storage back waits for the device, which would end a capture.
  void trim(std::size_t keep) override {
    std::map<Address, Storage> gone;
    const Undo give_back([&] {
      if (!gone.empty()) {
        parts_.window.run([&] { gone.clear(); });
      }
    });
    for (const RangeId span : free_spans()) {
      const Range range = ranges_.range(span);
      if (reserved_ > keep && !parts_.tracker.any_capture() && parts_.pending.require(range)) {
        ranges_.remove_span(span);
        parts_.poison().lift(range.offset, range.size);
        gone.insert(storages_.extract(range.offset));
        reserved_ -= range.size;
        floor_ = std::min(floor_, reserved_);
      }
    }
  }

  void reset_peak() noexcept override { peak_reserved_ = reserved_; }

  std::vector<Range> backed_ranges() const override {
    std::vector<Range> backed;
    backed.reserve(storages_.size());
    for (const auto& [address, storage] : storages_) {
      backed.push_back({address, storage.size()});
    }
    return backed;
  }

  BlockBacking describe(const Extent& extent) const override {
    return {BlockBacking::Kind::storage, 1, storage_at(extent.range.offset).region()};
  }

  std::size_t reserved() const noexcept override { return reserved_; }
  std::size_t peak_reserved() const noexcept override { return peak_reserved_; }

  std::size_t releasable() const override {
    std::size_t bytes = 0;
    for (const RangeId span : free_spans()) {
      bytes += ranges_.range(span).size;
    }
    return bytes;
  }

  void check() const override {
    std::size_t covered = 0;
    ranges_.visit_taken([&](Range range, std::uint32_t) { covered += range.size; });
    ranges_.visit_holes(1, [&](RangeId, Range range) {
      covered += range.size;
      return true;
    });
    invariant(covered == reserved_, "the ranges cover the storages");
  }

 private:
  static constexpr RangeId tail = RangeAllocator::tail;

  std::size_t room() const {
    const std::size_t allowed = saturating_subtract(parts_.options.limit, reserved_);
    return std::min(allowed, source_.available());
  }

  // The last resort: an allocator below may have a callback that frees what this one holds.
  bool try_press(std::size_t size) {
    return source_.traits().may_make_room && size > room() &&
           size <= saturating_subtract(parts_.options.limit, reserved_) && try_add_exactly(size);
  }

  std::vector<RangeId> free_spans() const {
    std::vector<RangeId> spans;
    ranges_.visit_holes(1, [&](RangeId hole, Range) {
      if (ranges_.is_whole_span(hole)) {
        spans.push_back(hole);
      }
      return true;
    });
    return spans;
  }

  // Memory that was reserved ahead is for blocks of every size, and so is the last of the room.
  bool segregates() const noexcept {
    const std::size_t most = std::min(parts_.options.limit, source_.meter().capacity());
    return floor_ == 0 && saturating_subtract(most, reserved_) >= 64 * shared_storage;
  }

  // A range that is leased for many blocks has no size class.
  bool is_segregated(const Request& request) const noexcept {
    return segregates() && request.stamp != piece_stamp;
  }

  // The hole that fits best among those of the request's size class.
  RangeId find_suitable(const Request& request) const {
    const std::size_t size = request.size;
    const RangeId best = ranges_.find(size);
    if (best == tail || !is_segregated(request) || suits_size_class(ranges_.range(best), size)) {
      return best;
    }
    RangeId found = tail;
    if (size > small_size) {
      ranges_.visit_holes_upwards(size, [&](RangeId id, Range hole) {
        found = storage_at(hole.offset).size() > small_storage ? id : tail;
        return found == tail;
      });
    }
    return found;
  }

  const Storage& storage_at(Address address) const {
    return std::prev(storages_.upper_bound(address))->second;
  }

  // Giving a storage back waits for the device.
  void trim_if_allowed(std::size_t keep) {
    if (parts_.options.wait || !parts_.tracker.has_device()) {
      trim(keep);
    }
  }

  bool try_add_usual(const Request& request) {
    const std::size_t size = is_segregated(request) ? storage_size_for(request.size)
                                                    : align_up(request.size, small_storage);
    const std::size_t bound = request.plain_within != 0 ? request.plain_within : unlimited;
    if (parts_.options.freeze || reserved_ + size > bound || size > room()) {
      return false;
    }
    // Growing sizes leave a trail of useless storages.
    const std::size_t needed = std::max(request.peak, floor_);
    if (bound == unlimited && reserved_ / 2 > needed + shared_storage) {
      trim_if_allowed(needed);
    }
    return try_add(size);
  }

  // Near the limit a storage is no larger than it has to be.
  void make_room_and_add(const Request& request) {
    if (parts_.options.freeze || request.plain_within != 0) {
      return;
    }
    const std::size_t size = align_up(request.size, small_storage);
    if (size < storage_size_for(request.size) && size <= room() && try_add(size)) {
      return;
    }
    if (request.size <= saturating_add(room(), releasable())) {
      trim_if_allowed(0);
    }
    if (size > room() || !try_add(size)) {
      request.size <= room() ? try_add(request.size) : try_press(request.size);
    }
  }

  // The host's memory comes in whole pages, whatever is asked for.
  bool try_add(std::size_t size) {
    const std::size_t whole = align_up(size, system_page_size());
    const bool rounds = source_.place().host_accessible() && whole != size && whole <= room();
    return (rounds && try_add_exactly(whole)) || try_add_exactly(size);
  }

  bool try_add_exactly(std::size_t size) {
    std::optional<Storage> storage = parts_.window.run([&] { return source_.try_allocate(size); });
    if (!storage) {
      return false;
    }
    const Address address = storage->address();
    if (address % Pool::alignment != 0) {
      throw Error(ErrorCode::invalid_configuration,
                  "a pool needs storages aligned to 256 bytes, and " + source_.name() + " gave " +
                      to_string(storage->region()));
    }
    ranges_.prepare(2);
    storages_.emplace(address, std::move(*storage));
    ranges_.add_span({address, size});  // cannot throw: its node was prepared
    reserved_ += size;
    peak_reserved_ = std::max(peak_reserved_, reserved_);
    return true;
  }

  Parts parts_;
  Source& source_;
  RangeAllocator& ranges_;
  std::map<Address, Storage> storages_;
  std::size_t reserved_ = 0;
  std::size_t peak_reserved_ = 0;
  std::size_t floor_ = 0;  // what was reserved on request
};

}  // namespace

std::unique_ptr<Backing> make_storage_backing(const Parts& parts) {
  return std::make_unique<StorageBacking>(parts);
}

}  // namespace tenure::pool
