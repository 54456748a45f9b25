// Which queued work may still use which free addresses.
//
// A free replaces the marks of its bytes: whoever had them was ordered after the earlier ones.
// Marks under live blocks are left where they are, and never read. Not thread-safe.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "core/streams/stream_tracker.hpp"
#include "ranges/interval_map.hpp"

namespace tenure::pool {

// How far a search may go into the tail before streams are polled, and after.
struct TailBounds {
  Address backed = 0;
  Address spare = 0;
};

class PendingFrees {
 public:
  PendingFrees(StreamTracker& tracker, Place place) noexcept : tracker_(tracker), place_(place) {}

  void note(Range range, const Marks& marks) noexcept;

  // Whether nothing uses the range any more. What does is `require`d.
  bool require(Range range);

  // The same, appending the parts that are still in use.
  void require(Range range, std::vector<Range>& unfinished);

  // Free bytes that the consumer can use with no wait: `usual` if it can. Streams are polled only
  // if what is known of them does not do.
  std::optional<Piece> find_ready(const RangeAllocator& ranges, std::optional<Piece> usual,
                                  std::size_t size, TailBounds tail, const Consumer& consumer);

  // The first step of that, which asks the driver nothing.
  std::optional<Piece> find_known_ready(const RangeAllocator& ranges, Piece usual,
                                        Address backed_tail, const Consumer& consumer) const;

  bool try_order(Range range, const Consumer& consumer);

  // The free bytes that the consumer cannot be ordered after, by address within each hole.
  std::vector<Piece> find_unusable(const RangeAllocator& ranges, const Consumer& consumer);

  // Adds the free bytes that are not known to have finished, each under one of its lines.
  void count(const RangeAllocator& ranges, std::map<TimelineId, std::size_t>& bytes) const;

 private:
  static constexpr std::size_t max_steps = 256;  // past busy stretches, in one search

  template <typename Predicate>
  std::optional<Piece> search(const RangeAllocator& ranges, std::optional<Piece> usual,
                              std::size_t size, Address tail_bound, Predicate blocked) const;

  template <typename Visitor>
  void visit_free(const RangeAllocator& ranges, Visitor visit) const;

  StreamTracker& tracker_;
  Place place_;
  IntervalMap<Marks> marks_;
  std::size_t prune_at_ = 64;
};

// Keeps the free bytes that a consumer cannot use out of every search, for as long as it lives.
class BusyMask {
 public:
  BusyMask(RangeAllocator& ranges, PendingFrees& pending, const Consumer& consumer);
  BusyMask(const BusyMask&) = delete;
  BusyMask& operator=(const BusyMask&) = delete;
  ~BusyMask() { ranges_.free_all(taken_); }

  std::size_t bytes() const noexcept { return bytes_; }

 private:
  RangeAllocator& ranges_;
  std::vector<RangeId> taken_;
  std::size_t bytes_ = 0;
};

}  // namespace tenure::pool
