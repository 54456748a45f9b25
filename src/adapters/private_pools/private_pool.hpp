// The memory of one private pool: its segments, and the blocks in them. Not thread-safe.
//
// It keeps PyTorch's contract, on which graphs and their checkpoints rely. A segment belongs to one
// stream, freed bytes go only to that stream, and no address loses its memory until the pool has
// been released. So small blocks have segments of their own: one would spoil a large hole for good.
// A segment is a *lease*, which is one allocation, or else a growing buffer. Nothing here obtains
// memory or waits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "adapters/torch_cuda_api.hpp"
#include "ranges/range_allocator.hpp"
#include "tenure/growing_buffer.hpp"

namespace tenure::adapters {

struct SegmentSummary {
  Range addresses;
  Stream stream;
  PoolId pool;
  bool is_large = true;
  std::int32_t serial = 0;  // of a lease
  bool is_foreign = false;  // from the pool's own allocator, and not from the device's pool
  std::size_t held_bytes = 0;

  // The holes in a foreign segment that has a live block too.
  std::size_t holes = 0;
  std::size_t hole_bytes = 0;
};

class PrivatePool {
 public:
  static constexpr std::size_t page_size = 2 * MiB;  // the step in which a buffer grows

  struct Segment {
    Range addresses;
    Stream stream;
    std::int32_t serial = 0;
    std::shared_ptr<void> lease{};
    std::shared_ptr<GrowingBuffer> buffer{};
    std::size_t backed = 0;  // from its start
    std::size_t discarded = 0;
    bool is_large = true;
  };

  // Taken bytes. It is valid until they are freed.
  struct Extent {
    PrivatePool* pool = nullptr;
    RangeAllocator* ranges = nullptr;
    RangeId id = 0;

    Range range() const noexcept { return ranges->range(id); }
    void free() const noexcept { ranges->free(id); }
  };

  // What a released pool can give back, once the device is idle.
  struct Surplus {
    std::vector<Segment> segments;
    std::vector<std::pair<std::shared_ptr<GrowingBuffer>, Range>> holes;  // by offset
  };

  PrivatePool(PoolId its_id, SegmentAllocator its_allocator)
      : id(its_id), allocator(std::move(its_allocator)) {}

  static constexpr bool is_large(std::size_t size) noexcept { return size > MiB; }

  void add(Segment segment, std::size_t for_size);

  // With the first, the bytes may lie beyond the end of a buffer, which the caller has to grow.
  std::optional<Extent> try_take(std::size_t size, Stream stream);
  std::optional<Extent> try_take_backed(std::size_t size, Stream stream);
  std::optional<Extent> try_take_at(Range range, Stream stream);

  // The segment that has no memory yet for some of these bytes, if any.
  Segment* find_short(Range range) noexcept;
  const Segment* find(Address address) const noexcept;

  // Frees the bytes once the other streams that used them have caught up. During a capture those
  // cannot be asked, so `poll` does that afterwards.
  [[gnu::noinline]] void free_after(Extent extent, std::vector<Stream> users);
  bool has_pending() const noexcept { return !pending_.empty(); }
  [[gnu::noinline]] void poll(Place place);
  void list_pending(std::vector<Fence>& fences) const;

  // Counts the pending bytes as free.
  void take_surplus(Surplus& surplus);

  bool empty() const noexcept { return segments_.empty(); }
  std::size_t held_bytes() const noexcept;
  void summarise(std::vector<SegmentSummary>& summaries) const;

  const PoolId id;
  const SegmentAllocator allocator;  // empty if the memory is the device's pool's
  bool no_split = false;             // a block takes its whole segment
  int requests = 0;  // that are obtaining memory for it, during which it gives none back

 private:
  struct Pending {
    Extent extent;
    std::vector<Stream> users;  // that have no fence yet
    std::vector<Fence> fences{};
  };

  RangeAllocator* ranges_of(Stream stream, bool large) noexcept;

  std::map<std::pair<Stream, bool>, RangeAllocator> ranges_;  // by stream, and whether large
  std::map<Address, Segment> segments_;
  std::vector<Segment*> buffers_;
  std::vector<Pending> pending_;
};

}  // namespace tenure::adapters
