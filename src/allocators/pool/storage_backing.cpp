// Without virtual memory, each storage is a closed span, and goes back only when it is wholly free.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "allocators/pool/backing.hpp"
#include "allocators/pool/placement.hpp"
#include "base/invariant.hpp"
#include "base/poison.hpp"

namespace tenure::pool {
namespace {

constexpr std::size_t storage_step = 2 * MiB;

class StorageBacking final : public Backing {
 public:
  explicit StorageBacking(const Parts& parts)
      : source_(parts.source),
        ranges_(parts.ranges),
        order_(parts.order),
        limit_(parts.limit),
        poison_(source_.place().host_accessible()) {}

  ~StorageBacking() override {
    for (const auto& [address, storage] : storages_) {
      poison_.lift(address, storage.size());
    }
  }

  Bounds bounds() const noexcept override { return {.in_hole = unlimited, .in_tail = 0}; }

  Block try_place(const Request& request) override {
    ranges_.prepare(2);
    RangeId hole = ranges_.find(request.size);
    if (hole == RangeAllocator::tail) {
      grow(request);
      hole = ranges_.find_exactly(request.size);
    }
    if (hole == RangeAllocator::tail) {
      return {};
    }
    const Range spot = spot_in(ranges_, hole, request.size);
    return make_block(spot.offset, ranges_.take(hole, spot, request.tag), request.tag);
  }

  std::size_t free_stitched(Block /*block*/) noexcept override { return 0; }

  void trim(std::size_t keep) override {
    for (const RangeId span : free_spans()) {
      if (reserved_ <= keep) {
        break;
      }
      const Range range = ranges_.range(span);
      order_.finish_frees();
      ranges_.remove_span(span);
      poison_.lift(range.offset, range.size);
      storages_.erase(range.offset);
      reserved_ -= range.size;
    }
  }

  std::size_t reserved() const noexcept override { return reserved_; }

  std::size_t releasable() const override {
    std::size_t bytes = 0;
    for (const RangeId span : free_spans()) {
      bytes += ranges_.range(span).size;
    }
    return bytes;
  }

  void report(PoolStats& stats) const noexcept override {
    stats.reserved_bytes = reserved_;
    stats.peak_reserved_bytes = peak_reserved_;
  }

  std::size_t check() const override {
    std::size_t covered = 0;
    ranges_.visit_taken([&](Range range, std::uint32_t) { covered += range.size; });
    ranges_.visit_holes(1, [&](RangeId, Range range) {
      covered += range.size;
      return true;
    });
    invariant(covered == reserved_ && reserved_ <= limit_, "the ranges cover the storages");
    return 0;
  }

 private:
  std::size_t room() const { return std::min(limit_ - reserved_, source_.available()); }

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

  // Adds a storage that holds the request, if it can.
  void grow(const Request& request) {
    const std::size_t size = align_up(request.size, storage_step);
    if (size > room()) {
      if (request.size > saturating_add(room(), releasable())) {
        return;
      }
      trim(0);
    } else if (reserved_ / 2 > request.peak_live + storage_step) {
      trim(request.peak_live);  // sizes that keep growing would leave a trail of useless storages
    }
    if (size <= room() && try_add(size)) {
      return;
    }
    trim(0);
    if (request.size <= room()) {
      try_add(request.size);
    }
  }

  bool try_add(std::size_t size) {
    std::optional<Storage> storage = source_.try_allocate(size);
    if (!storage) {
      return false;
    }
    const Address address = storage->address();
    if (address % Pool::alignment != 0) {
      throw Error(ErrorCode::invalid_configuration,
                  "a pool needs storages aligned to 256 bytes, and " + source_.name() + " gave " +
                      to_string(storage->region()));
    }
    storages_.emplace(address, std::move(*storage));
    ranges_.add_span({address, size});  // cannot throw: `try_place` prepared its node
    reserved_ += size;
    peak_reserved_ = std::max(peak_reserved_, reserved_);
    return true;
  }

  Source& source_;
  RangeAllocator& ranges_;
  StreamOrder& order_;
  std::size_t limit_;
  Poison poison_;
  std::map<Address, Storage> storages_;
  std::size_t reserved_ = 0;
  std::size_t peak_reserved_ = 0;
};

}  // namespace

std::unique_ptr<Backing> make_storage_backing(const Parts& parts) {
  return std::make_unique<StorageBacking>(parts);
}

}  // namespace tenure::pool
