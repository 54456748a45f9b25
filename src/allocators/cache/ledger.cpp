#include "allocators/cache/ledger.hpp"

#include <algorithm>
#include <atomic>
#include <limits>
#include <new>
#include <utility>

#include "base/invariant.hpp"
#include "os/lock.hpp"

namespace tenure::cache {
namespace {

// A cache that stands on another has the same addresses, so their serial numbers start far apart.
std::atomic<std::uint64_t> ledgers_made{0};

struct Tally {
  std::size_t entries = 0;
  std::size_t bytes = 0;
};

Tally tally(const StatusRing& ring, Status status) {
  Tally sum;
  for (const Entry* entry = ring.oldest(); entry != nullptr; entry = ring.newer_than(*entry)) {
    invariant(entry->status == status && entry->token == nobody, "a ring holds one status");
    ++sum.entries;
    sum.bytes += entry->size;
  }
  return sum;
}

}  // namespace

Ledger::Ledger()
    : buckets_(std::size_t{1} << first_bucket_bits),
      serial_((++ledgers_made * golden_ratio >> 32 | 1) << 32) {}

void Ledger::link(std::unique_ptr<Shelf> shelf) noexcept {
  std::unique_ptr<Shelf>& bucket = buckets_[bucket_of(shelf->key)];
  shelf->next_in_bucket = std::move(bucket);
  bucket = std::move(shelf);
}

Shelf& Ledger::make_shelf(std::uint64_t key) {
  if (2 * shelves_ == buckets_.size()) {
    std::vector<std::unique_ptr<Shelf>> old(2 * buckets_.size());
    old.swap(buckets_);
    --bucket_shift_;
    for (std::unique_ptr<Shelf>& bucket : old) {
      while (std::unique_ptr<Shelf> shelf = std::exchange(bucket, nullptr)) {
        bucket = std::move(shelf->next_in_bucket);
        link(std::move(shelf));
      }
    }
  }
  auto shelf = std::make_unique<Shelf>();
  Shelf& made = *shelf;
  made.key = key;
  link(std::move(shelf));
  ++shelves_;
  return made;
}

Block Ledger::add(Storage& storage, std::size_t size, CacheRequest request) {
  if (spare_.newest() == nullptr) {
    if (entries_.size() == std::numeric_limits<std::uint32_t>::max()) {
      throw std::bad_alloc();
    }
    Entry& made = *entries_.emplace_back(std::make_unique<Entry>());
    made.slot = static_cast<std::uint32_t>(entries_.size() - 1);
    spare_.push(made);
  }
  const std::uint64_t key = make_key(size, request.host_accessible);
  Shelf* const known = find(key);
  Shelf& shelf = known != nullptr ? *known : make_shelf(key);

  Entry& entry = *spare_.newest();
  StatusRing::remove(entry);
  entry.address = storage.address();
  entry.size = size;
  entry.shelf = &shelf;
  entry.bypass = request.bypass;
  entry.storage = std::move(storage);
  ++shelf.entries;
  totals_.reserved_bytes += size;
  totals_.peak_reserved_bytes = std::max(totals_.peak_reserved_bytes, totals_.reserved_bytes);
  return make_live(entry);
}

void Ledger::park(Entry& entry) noexcept {
  end_life(entry, Status::parked);
  parked_.push(entry);
}

void Ledger::send_away(Entry& entry, Entry*& batch) noexcept {
  if (entry.status == Status::live) {
    end_life(entry, Status::leaving);
  } else if (entry.status == Status::cached) {
    take_off_shelf(entry);
  } else {
    StatusRing::remove(entry);
  }
  entry.status = Status::leaving;
  entry.departure = {.number = departures_++,
                     .thread = std::this_thread::get_id(),
                     .fork_depth = fork_depth(),
                     .next = std::exchange(batch, &entry)};
  leaving_.push(entry);
  leaving_bytes_ += entry.size;
}

void Ledger::forget(Entry& entry) noexcept {
  StatusRing::remove(entry);
  leaving_bytes_ -= entry.size;
  totals_.reserved_bytes -= entry.size;
  entry.status = Status::spare;
  spare_.push(entry);

  Shelf* const shelf = std::exchange(entry.shelf, nullptr);
  if (--shelf->entries == 0) {
    std::unique_ptr<Shelf>* owner = &buckets_[bucket_of(shelf->key)];
    while (owner->get() != shelf) {
      owner = &(*owner)->next_in_bucket;
    }
    *owner = std::move(shelf->next_in_bucket);
    --shelves_;
  }
}

bool Ledger::leaving_elsewhere(std::uint64_t count) const noexcept {
  for (const Entry* entry = leaving_.oldest(); entry != nullptr && entry->departure.number < count;
       entry = leaving_.newer_than(*entry)) {
    // A forked child does not have its parent's other threads, so theirs never finish there.
    if (entry->departure.thread != std::this_thread::get_id() &&
        entry->departure.fork_depth == fork_depth()) {
      return true;
    }
  }
  return false;
}

void Ledger::check_shelves(std::size_t per_size, std::size_t entries) const {
  std::size_t shelves = 0;
  std::size_t cached = 0;
  for (const std::unique_ptr<Shelf>& bucket : buckets_) {
    for (const Shelf* shelf = bucket.get(); shelf != nullptr; shelf = shelf->next_in_bucket.get()) {
      invariant(find(shelf->key) == shelf, "a key finds its shelf");
      std::size_t count = 0;
      for (const Entry* entry = shelf->ring.oldest(); entry != nullptr;
           entry = shelf->ring.newer_than(*entry)) {
        invariant(entry->status == Status::cached && entry->shelf == shelf && !entry->bypass &&
                      make_key(entry->size, shelf->host_accessible()) == shelf->key,
                  "a shelf holds cached buffers of its key");
        ++count;
      }
      invariant(count == shelf->cached && count <= per_size, "a shelf keeps to its bound");
      invariant(shelf->entries != 0, "a shelf goes with its last entry");
      ++shelves;
      cached += count;
      entries -= shelf->entries;
    }
  }
  invariant(shelves == shelves_ && entries == 0, "every buffer counts on one shelf");
  invariant(cached == totals_.cached_buffers, "every cached buffer lies on a shelf");
}

void Ledger::check(std::size_t limit, std::size_t per_size) const {
  Tally live;
  for (const std::unique_ptr<Entry>& entry : entries_) {
    if (entry->status == Status::live) {
      invariant(find(Block{entry->address, entry->token}) == entry.get(), "tokens find entries");
      ++live.entries;
      live.bytes += entry->size;
    }
  }
  const Tally cached = tally(cached_, Status::cached);
  const Tally parked = tally(parked_, Status::parked);
  const Tally leaving = tally(leaving_, Status::leaving);
  const std::size_t held = live.entries + cached.entries + parked.entries + leaving.entries;
  invariant(held + tally(spare_, Status::spare).entries == entries_.size(), "no entry is lost");
  invariant(live.bytes == totals_.live_bytes, "the live bytes are those of the live blocks");
  invariant(cached.entries == totals_.cached_buffers && cached.bytes == totals_.cached_bytes,
            "the cached bytes are those of the cached buffers");
  invariant(cached.bytes <= limit, "the cached bytes keep to the limit");
  invariant(leaving.bytes == leaving_bytes_ &&
                live.bytes + cached.bytes + parked.bytes == staying_bytes(),
            "the reserved bytes are those of all buffers");
  check_shelves(per_size, held);
}

}  // namespace tenure::cache
