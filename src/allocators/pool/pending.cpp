#include "allocators/pool/pending.hpp"

#include "allocators/pool/token.hpp"
#include "base/undo.hpp"

namespace tenure::pool {

void PendingFrees::note(Range range, const Marks& marks) noexcept {
  if (marks_.size() >= prune_at_) {
    marks_.erase_if([&](const Marks& old) { return tracker_.known_finished(old); });
    prune_at_ = 2 * marks_.size() + 64;
  }
  if (!succeeds([&] { marks_.assign(range, marks); })) {
    wait_out(place_);  // the heap has no room to remember it
  }
}

bool PendingFrees::require(Range range) {
  return marks_.visit(range,
                      [&](Range, const Marks& marks) { return tracker_.require_finished(marks); });
}

void PendingFrees::require(Range range, std::vector<Range>& unfinished) {
  marks_.visit(range, [&](Range part, const Marks& marks) {
    if (!tracker_.require_finished(marks)) {
      unfinished.push_back(part);
    }
    return true;
  });
}

template <typename Predicate>
std::optional<Piece> PendingFrees::search(const RangeAllocator& ranges, std::optional<Piece> usual,
                                          std::size_t size, Address tail_bound,
                                          Predicate blocked) const {
  std::size_t no_steps = 0;
  if (usual && marks_.first_gap(usual->range, size, blocked, no_steps)) {
    return usual;
  }
  return find_gap(ranges, marks_, {size, tail_bound, max_steps}, blocked);
}

std::optional<Piece> PendingFrees::find_ready(const RangeAllocator& ranges,
                                              std::optional<Piece> usual, std::size_t size,
                                              TailBounds tail, const Consumer& consumer) {
  for (const bool poll : {false, true}) {
    const auto blocked = [&](const Marks& marks) {
      return !marks.all([&](Mark mark) {
        return tracker_.known_ordered(mark, consumer) || (poll && tracker_.query(mark));
      });
    };
    std::optional<Piece> piece =
        search(ranges, usual, size, poll ? tail.spare : tail.backed, blocked);
    if (!piece && !poll && consumer.timeline != Consumer::host) {
      const Address last_free =
          tracker_.last_free(consumer.timeline);  // perhaps beyond those steps
      piece = find_gap(ranges, marks_, {size, tail.backed, max_steps, last_free}, blocked);
    }
    if (piece) {
      return piece;
    }
  }
  return std::nullopt;
}

[[gnu::flatten]] std::optional<Piece> PendingFrees::find_known_ready(
    const RangeAllocator& ranges, Piece usual, Address backed_tail,
    const Consumer& consumer) const {
  return search(ranges, usual, usual.range.size, backed_tail, [&](const Marks& marks) {
    return !marks.all([&](Mark mark) { return tracker_.known_ordered(mark, consumer); });
  });
}

bool PendingFrees::try_order(Range range, const Consumer& consumer) {
  return marks_.visit(range, [&](Range, const Marks& marks) {
    return marks.all([&](Mark mark) { return tracker_.try_order(mark, consumer); });
  });
}

template <typename Visitor>
void PendingFrees::visit_free(const RangeAllocator& ranges, Visitor visit) const {
  const auto search = [&](RangeId id, Range free) {
    return marks_.visit(free, [&](Range part, const Marks& marks) {
      visit(Piece{id, part}, marks);
      return true;
    });
  };
  if (!tracker_.all_known_ordered({})) {
    ranges.visit_holes(1, search);
    search(RangeAllocator::tail, ranges.range(RangeAllocator::tail));
  }
}

std::vector<Piece> PendingFrees::find_unusable(const RangeAllocator& ranges,
                                               const Consumer& consumer) {
  std::vector<Piece> pieces;
  visit_free(ranges, [&](Piece piece, const Marks& marks) {
    if (!marks.all([&](Mark mark) { return tracker_.can_order(mark, consumer); })) {
      pieces.push_back(piece);
    }
  });
  return pieces;
}

void PendingFrees::count(const RangeAllocator& ranges,
                         std::map<TimelineId, std::size_t>& bytes) const {
  visit_free(ranges, [&](Piece piece, const Marks& marks) {
    tracker_.count_pending(marks, piece.range.size, bytes);
  });
}

BusyMask::BusyMask(RangeAllocator& ranges, PendingFrees& pending, const Consumer& consumer)
    : ranges_(ranges) {
  const std::vector<Piece> pieces = pending.find_unusable(ranges, consumer);
  ranges.prepare(pieces.size());
  taken_.reserve(pieces.size());
  for (const Piece& piece : pieces) {
    taken_.push_back(ranges.take(piece.hole, piece.range, piece_stamp));
    bytes_ += piece.range.size;
  }
}

}  // namespace tenure::pool
