// The cache's records: an entry for each buffer that it holds, and a shelf for each key in use.
//
// A cached entry is in two rings, its shelf's and that of all cached entries, both in the order of
// freeing, so the least recently used of either is at hand. An entry points to its shelf and a
// token to its entry, so only allocating hashes. Entries and shelves never move. Only `add`
// allocates, and all but it and `check` take constant time. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "allocators/cache/ring.hpp"
#include "tenure/cache.hpp"

namespace tenure::cache {

// No larger request can be served, and a smaller one leaves room in a key for the accessibility.
inline constexpr std::size_t max_request = std::size_t{1} << 56;

constexpr std::uint64_t make_key(std::size_t size, bool host_accessible) noexcept {
  return size << 1 | (host_accessible ? 1 : 0);
}

// Neither the token of any block nor the id of any stream.
inline constexpr std::uint64_t nobody = ~std::uint64_t{0};

struct Entry;
using ShelfRing = Ring<Entry, struct ByKey>;
using StatusRing = Ring<Entry, struct ByStatus>;

struct Shelf {
  std::uint64_t key = 0;
  std::unique_ptr<Shelf> next_in_bucket;
  ShelfRing ring;
  std::size_t cached = 0;
  std::size_t entries = 0;  // of any status; the shelf goes with the last

  bool host_accessible() const noexcept { return (key & 1) != 0; }
};

enum class Status : std::uint8_t {
  spare,  // it has no buffer
  live,
  cached,
  parked,   // freed where no fence could be recorded, so it is never handed out again
  leaving,  // one thread is releasing it, and alone may touch its storage and fence
};

struct Entry : ShelfRing, StatusRing {
  std::uint64_t token = nobody;  // unless it is live
  Address address = 0;
  std::size_t size = 0;
  Shelf* shelf = nullptr;
  std::uint32_t slot = 0;
  Status status = Status::spare;
  bool bypass = false;

  Storage storage;
  Fence fence;  // of its free
  std::uint64_t stream_id = nobody;

  struct Departure {
    std::uint64_t number = 0;
    std::thread::id thread;
    std::uint32_t fork_depth = 0;
    Entry* next = nullptr;  // that this thread releases
  } departure;
};

class Ledger {
 public:
  Ledger();

  Shelf* find(std::uint64_t key) const noexcept {
    Shelf* shelf = buckets_[bucket_of(key)].get();
    while (shelf != nullptr && shelf->key != key) {
      shelf = shelf->next_in_bucket.get();
    }
    return shelf;
  }

  // Null unless the block is live.
  Entry* find(Block block) const noexcept {
    const std::size_t slot = static_cast<std::uint32_t>(block.token);
    if (slot >= entries_.size()) {
      return nullptr;
    }
    Entry& entry = *entries_[slot];
    return entry.token == block.token && entry.address == block.address ? &entry : nullptr;
  }

  // Makes a live entry. If it throws, the storage is still the caller's.
  Block add(Storage& storage, std::size_t size, CacheRequest request);

  // From cached to live.
  Block reuse(Entry& entry) noexcept {
    take_off_shelf(entry);
    return make_live(entry);
  }

  // From live to cached.
  void shelve(Entry& entry) noexcept {
    end_life(entry, Status::cached);
    entry.shelf->ring.push(entry);
    cached_.push(entry);
    ++entry.shelf->cached;
    ++totals_.cached_buffers;
    totals_.cached_bytes += entry.size;
  }

  // From live to parked.
  void park(Entry& entry) noexcept;

  // From live, cached or parked to leaving. It goes to the front of the chain `batch`.
  void send_away(Entry& entry, Entry*& batch) noexcept;

  // From leaving to spare, once its storage has gone.
  void forget(Entry& entry) noexcept;

  // A count that only rises, and whether another thread is still at one of the first `count`.
  std::uint64_t departures() const noexcept { return departures_; }
  bool leaving_elsewhere(std::uint64_t count) const noexcept;

  const StatusRing& cached() const noexcept { return cached_; }
  const StatusRing& parked() const noexcept { return parked_; }
  const std::vector<std::unique_ptr<Entry>>& entries() const noexcept { return entries_; }

  // The sizes are kept here, and the counts of events by the caller.
  CacheStats& totals() noexcept { return totals_; }
  const CacheStats& totals() const noexcept { return totals_; }
  std::size_t staying_bytes() const noexcept { return totals_.reserved_bytes - leaving_bytes_; }

  void check(std::size_t limit, std::size_t per_size) const;

 private:
  // A token is a slot under a serial number, which is odd so that no token is 0.
  static constexpr std::uint64_t serial_step = std::uint64_t{2} << 32;
  static constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  static constexpr int first_bucket_bits = 6;

  std::size_t bucket_of(std::uint64_t key) const noexcept {
    return (key ^ key >> 13) * golden_ratio >> bucket_shift_;
  }

  Block make_live(Entry& entry) noexcept {
    serial_ += serial_step;
    entry.token = serial_ | entry.slot;
    entry.status = Status::live;
    totals_.live_bytes += entry.size;
    if (totals_.live_bytes > totals_.peak_live_bytes) [[unlikely]] {
      totals_.peak_live_bytes = totals_.live_bytes;
    }
    return {entry.address, entry.token};
  }

  void end_life(Entry& entry, Status next) noexcept {
    entry.token = nobody;
    entry.status = next;
    totals_.live_bytes -= entry.size;
  }

  void take_off_shelf(Entry& entry) noexcept {
    ShelfRing::remove(entry);
    StatusRing::remove(entry);
    --entry.shelf->cached;
    --totals_.cached_buffers;
    totals_.cached_bytes -= entry.size;
  }

  Shelf& make_shelf(std::uint64_t key);
  void link(std::unique_ptr<Shelf> shelf) noexcept;
  void check_shelves(std::size_t per_size, std::size_t entries) const;

  std::vector<std::unique_ptr<Shelf>> buckets_;  // at least twice as many as shelves
  int bucket_shift_ = 64 - first_bucket_bits;
  std::vector<std::unique_ptr<Entry>> entries_;  // by slot
  std::uint64_t serial_;
  StatusRing cached_;
  CacheStats totals_;

  StatusRing spare_;
  StatusRing parked_;
  StatusRing leaving_;
  std::size_t shelves_ = 0;
  std::size_t leaving_bytes_ = 0;
  std::uint64_t departures_ = 0;
};

}  // namespace tenure::cache
