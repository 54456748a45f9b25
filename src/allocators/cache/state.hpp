// The cache behind its interface. The fast path is here: a hit and a free that evicts nothing, on
// memory that no device queues work on. state.cpp has all that involves a source or a stream.
//
// One lock guards the ledger. A buffer that has to go is marked under the lock, and is waited for
// and released outside it. Thread-safe.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "allocators/cache/ledger.hpp"
#include "base/poison.hpp"
#include "core/fork_guard.hpp"
#include "core/stream_order.hpp"
#include "os/lock.hpp"

namespace tenure {

// Null memory stands in for the host's, so that a dry run can make the same requests.
inline bool serves_host_requests(Place place) noexcept {
  return place.host_accessible() || place.kind == Kind::null;
}

class __attribute__((visibility("hidden"))) Cache::State {
 public:
  State(CacheSources sources, CacheOptions options);
  ~State();

  Block try_allocate(std::size_t size, CacheRequest request, Stream stream) {
    bool untouched = false;
    return try_allocate(size, request, stream, untouched);
  }

  // `untouched` is set for a buffer that reads as zero, and takes no memory until it is written.
  Block try_allocate(std::size_t size, CacheRequest request, Stream stream, bool& untouched) {
    if (size - 1 < cache::max_request && !fork_.inherited() && !order_.queued() && !request.bypass)
        [[likely]] {
      const std::lock_guard guard(lock_);
      if (const cache::Shelf* shelf = ledger_.find(cache::make_key(size, request.host_accessible));
          shelf != nullptr && shelf->cached != 0) [[likely]] {
        return reuse(*shelf->ring.newest());
      }
    }
    untouched = !order_.queued() && source(request.host_accessible).traits().demand_paged;
    return allocate_slowly(size, request, stream);
  }

  bool free(Block block, Stream stream) noexcept {
    if (!order_.queued()) [[likely]] {
      const std::lock_guard guard(lock_);
      cache::Entry* const entry = ledger_.find(block);
      if (entry != nullptr && !entry->bypass && entry->shelf->cached < options_.per_size &&
          entry->size <= limit_ - ledger_.totals().cached_bytes) [[likely]] {
        shelve(*entry);
        return true;
      }
    }
    return free_slowly(block, stream);
  }

  std::size_t trim(std::size_t keep);
  void register_stream(Stream stream);
  void retire_stream(Stream stream);

  // What a request through the `Allocator` interface is.
  CacheRequest plain_request() const noexcept { return {.host_accessible = plain_is_host_}; }
  bool serves_host() const noexcept { return serves_host_; }

  Source& source(bool host_accessible) const noexcept {
    return *(host_accessible ? sources_.host_accessible : sources_.others);
  }

  Place device() const noexcept { return device_; }
  std::string name() const;
  std::size_t largest_request(bool host_accessible) const noexcept;
  std::size_t capacity(bool host_accessible) const noexcept;
  std::size_t cached_buffers(std::size_t size, bool host_accessible) const;
  CacheStats stats() const;
  void check() const;
  OutOfMemory out_of_memory(std::size_t size, bool host_accessible) const;

 private:
  // The last request that found no room.
  struct Refusal {
    std::uint64_t key = 0;
    std::size_t released = 0;
    std::optional<OutOfMemory> first_error{};  // if the source threw one
  };

  // Queued work may still write to a freed buffer, and rightly, so there none is poisoned.
  Poison poison_of(const cache::Entry& entry) const noexcept {
    return Poison(!order_.queued() &&
                  (entry.shelf->host_accessible() ? host_side_addressable_ : others_addressable_));
  }

  Block reuse(cache::Entry& entry) noexcept {
    ++ledger_.totals().hits;
    poison_of(entry).lift(entry.address, entry.size);
    return ledger_.reuse(entry);
  }

  void shelve(cache::Entry& entry) noexcept {
    poison_of(entry).apply(entry.address, entry.size);
    ledger_.shelve(entry);
  }

  [[gnu::noinline]] Block allocate_slowly(std::size_t size, CacheRequest request, Stream stream);
  [[gnu::noinline]] bool free_slowly(Block block, Stream stream) noexcept;
  Block reuse_in_order(std::size_t size, CacheRequest request, Stream stream);
  std::optional<Storage> ask_source(std::size_t size, CacheRequest request, Refusal& refusal);
  std::size_t default_limit() const noexcept;
  cache::Entry* shelve_and_evict(cache::Entry& entry) noexcept;
  void release(cache::Entry* batch) noexcept;
  void wait_for_other_releases() const;

  // What the fast path touches comes first.
  mutable Lock lock_;
  ForkGuard fork_;
  bool serves_host_;
  bool plain_is_host_;
  bool host_side_addressable_;
  bool others_addressable_;
  CacheOptions options_;
  std::size_t limit_;  // the default one catches up with the live peak before each eviction
  Place device_;       // whose streams order the work on both sources
  StreamOrder order_;
  CacheSources sources_;  // one source may be both
  cache::Ledger ledger_;
  Refusal refusal_;
};

}  // namespace tenure
