#include "allocators/cache/state.hpp"

#include <algorithm>
#include <chrono>
#include <sstream>
#include <thread>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/undo.hpp"
#include "os/memory.hpp"

namespace tenure {

using cache::Entry;
using cache::make_key;

namespace {

bool survive_fork(const CacheSources& sources) noexcept {
  return sources.host_accessible->place().survives_fork() &&
         sources.others->place().survives_fork();
}

Place device_behind(const CacheSources& sources) noexcept {
  const Place others = sources.others->place();
  return others.device_accessible() ? others : sources.host_accessible->place();
}

}  // namespace

Cache::State::State(CacheSources sources, CacheOptions options)
    : fork_(survive_fork(sources)),
      serves_host_(serves_host_requests(sources.host_accessible->place())),
      plain_is_host_(serves_host_ && sources.others == sources.host_accessible),
      host_side_addressable_(sources.host_accessible->place().host_accessible()),
      others_addressable_(sources.others->place().host_accessible()),
      options_(options),
      limit_(options.limit.value_or(0)),
      device_(device_behind(sources)),
      order_(device_),
      sources_(std::move(sources)) {
  if (sources_.host_accessible->place().read_only() || sources_.others->place().read_only()) {
    options_.per_size = 0;
  }
}

Cache::State::~State() {
  if (ledger_.totals().live_bytes != 0) {
    wait_out(device_);
  }
  Entry* batch = nullptr;
  for (const std::unique_ptr<Entry>& entry : ledger_.entries()) {
    if (entry->status != cache::Status::spare && entry->status != cache::Status::leaving) {
      ledger_.send_away(*entry, batch);
    }
  }
  release(batch);
}

Block Cache::State::allocate_slowly(std::size_t size, CacheRequest request, Stream stream) {
  if (size == 0) {
    return {};
  }
  if (fork_.inherited()) {
    throw ForkGuard::refusal(name());
  }
  if (size > largest_request(request.host_accessible)) {
    const std::lock_guard guard(lock_);
    ++ledger_.totals().failed_allocations;
    return {};
  }
  if (const Block block = order_.queued() ? reuse_in_order(size, request, stream) : Block{}) {
    return block;
  }
  Refusal refusal{.key = make_key(size, request.host_accessible)};
  std::optional<Storage> storage = ask_source(size, request, refusal);  // outlasts the guard
  const std::lock_guard guard(lock_);
  ++(request.bypass ? ledger_.totals().bypasses : ledger_.totals().misses);
  if (!storage) {
    ++ledger_.totals().failed_allocations;
    refusal_ = std::move(refusal);
    return {};
  }
  return ledger_.add(*storage, size, request);
}

Block Cache::State::reuse_in_order(std::size_t size, CacheRequest request, Stream stream) {
  const std::lock_guard guard(lock_);
  const std::uint64_t id = order_.identify(stream);  // refuses a capturing stream, bypass or not
  const cache::Shelf* shelf = ledger_.find(make_key(size, request.host_accessible));
  if (shelf == nullptr || request.bypass) {
    return {};
  }
  // A stream follows its own work, but the host follows none.
  const bool host_writes = source(request.host_accessible).place().host_accessible();
  Entry* entry = host_writes ? nullptr : shelf->ring.newest();
  while (entry != nullptr && entry->stream_id != id) {
    entry = shelf->ring.older_than(*entry);
  }
  if (entry == nullptr) {
    entry = shelf->ring.oldest();  // the likeliest to be done
    while (entry != nullptr && !entry->fence.passed()) {
      entry = shelf->ring.newer_than(*entry);
    }
  }
  if (entry == nullptr) {
    return {};
  }
  entry->fence = {};
  return reuse(*entry);
}

std::optional<Storage> Cache::State::ask_source(std::size_t size, CacheRequest request,
                                                Refusal& refusal) {
  Source& supplier = source(request.host_accessible);
  std::optional<Storage> storage;
  try {
    storage = supplier.try_allocate(size);
  } catch (const OutOfMemory& error) {
    refusal.first_error = error;
    if (error.code() == ErrorCode::too_large) {
      return std::nullopt;
    }
  }
  if (!storage) {
    // Whatever goes wrong now, the caller learns of the first failure.
    succeeds([&] {
      refusal.released = trim(0);
      wait_for_other_releases();
      storage = supplier.try_allocate(size);
    });
  }
  return storage;
}

// What another thread has taken out of the cache may be the very memory that this one lacks.
void Cache::State::wait_for_other_releases() const {
  std::unique_lock guard(lock_);
  for (const std::uint64_t count = ledger_.departures(); ledger_.leaving_elsewhere(count);) {
    guard.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    guard.lock();
  }
}

bool Cache::State::free_slowly(Block block, Stream stream) noexcept {
  if (block == Block{}) {
    return true;
  }
  std::unique_lock guard(lock_);
  Entry* const entry = ledger_.find(block);
  if (entry == nullptr) {
    ++ledger_.totals().invalid_frees;
    return false;
  }
  const bool fenced = !order_.queued() || succeeds([&] {
    entry->stream_id = order_.identify(stream);
    entry->fence = Fence::record(device_, stream);
  });
  if (!fenced) {
    // The stream may be capturing. A release would end that, and the graph may need the buffer.
    entry->fence = order_.fence_at_free(stream);
    ledger_.park(*entry);
    return true;
  }
  Entry* const batch = shelve_and_evict(*entry);
  guard.unlock();
  release(batch);
  return true;
}

// A repeating step uses more sizes than are live at once, so the peak alone would be too little.
std::size_t Cache::State::default_limit() const noexcept {
  const std::size_t peak = ledger_.totals().peak_live_bytes;
  const std::size_t limit = std::max(saturating_add(peak, peak), 256 * MiB);
  // Other sources refuse when they are full, and then get the cached bytes back.
  return sources_.others->traits().demand_paged ? std::min(limit, machine_memory() / 4) : limit;
}

Entry* Cache::State::shelve_and_evict(Entry& entry) noexcept {
  if (!options_.limit) {
    limit_ = std::max(limit_, default_limit());
  }
  Entry* batch = nullptr;
  if (entry.bypass || options_.per_size == 0 || entry.size > limit_) {
    ledger_.send_away(entry, batch);
    return batch;
  }
  if (entry.shelf->cached == options_.per_size) {
    ledger_.send_away(*entry.shelf->ring.oldest(), batch);
  }
  while (entry.size > limit_ - ledger_.totals().cached_bytes) {
    ledger_.send_away(*ledger_.cached().oldest(), batch);
  }
  shelve(entry);
  return batch;
}

void Cache::State::release(Entry* batch) noexcept {
  while (batch != nullptr) {
    Entry& entry = *std::exchange(batch, batch->departure.next);
    wait_out(std::exchange(entry.fence, {}), device_);
    poison_of(entry).lift(entry.address, entry.size);
    entry.storage = {};
    const std::lock_guard guard(lock_);
    ledger_.forget(entry);
  }
}

std::size_t Cache::State::trim(std::size_t keep) {
  std::unique_lock guard(lock_);
  const std::size_t before = ledger_.staying_bytes();
  Entry* batch = nullptr;
  for (const cache::StatusRing* ring : {&ledger_.parked(), &ledger_.cached()}) {
    while (ledger_.staying_bytes() > keep && ring->oldest() != nullptr) {
      ledger_.send_away(*ring->oldest(), batch);
    }
  }
  const std::size_t released = before - ledger_.staying_bytes();
  guard.unlock();
  release(batch);
  if (keep == 0) {
    sources_.others->flush();
    if (sources_.host_accessible != sources_.others) {
      sources_.host_accessible->flush();
    }
  }
  return released;
}

void Cache::State::register_stream(Stream stream) {
  const std::lock_guard guard(lock_);
  order_.register_stream(stream);
}

// A registered stream is known by its handle, which a new stream may have next.
void Cache::State::retire_stream(Stream stream) {
  const std::lock_guard guard(lock_);
  std::uint64_t id = cache::nobody;
  succeeds([&] { id = order_.identify(stream); });
  order_.retire_stream(stream);
  const cache::StatusRing& cached = ledger_.cached();
  for (Entry* entry = cached.oldest(); entry != nullptr; entry = cached.newer_than(*entry)) {
    if (entry->stream_id == id) {
      entry->stream_id = cache::nobody;
    }
  }
}

std::string Cache::State::name() const {
  const bool two = sources_.host_accessible != sources_.others;
  return "cache(" + sources_.others->name() + (two ? ", " + source(true).name() : "") + ")";
}

std::size_t Cache::State::largest_request(bool host_accessible) const noexcept {
  return std::min(source(host_accessible).largest_request(), cache::max_request);
}

std::size_t Cache::State::capacity(bool host_accessible) const noexcept {
  return std::min(source(host_accessible).meter().capacity(), cache::max_request);
}

std::size_t Cache::State::cached_buffers(std::size_t size, bool host_accessible) const {
  const std::lock_guard guard(lock_);
  const cache::Shelf* shelf = ledger_.find(make_key(size, host_accessible));
  return shelf != nullptr && size <= cache::max_request ? shelf->cached : 0;
}

CacheStats Cache::State::stats() const {
  const bool two = sources_.host_accessible != sources_.others;
  const std::uint64_t calls =
      source(false).driver_calls() + (two ? source(true).driver_calls() : 0);
  const std::lock_guard guard(lock_);
  CacheStats stats = ledger_.totals();
  stats.driver_calls = calls;
  return stats;
}

void Cache::State::check() const {
  const std::lock_guard guard(lock_);
  ledger_.check(limit_, options_.per_size);
}

OutOfMemory Cache::State::out_of_memory(std::size_t size, bool host_accessible) const {
  const std::size_t most = largest_request(host_accessible);
  std::unique_lock guard(lock_);
  const bool known = size <= most && refusal_.key == make_key(size, host_accessible);
  const Refusal refusal = known ? refusal_ : Refusal{};
  const std::size_t live = ledger_.totals().live_bytes;
  guard.unlock();
  if (refusal.first_error) {
    return *refusal.first_error;
  }
  const ErrorCode code = size > most ? ErrorCode::too_large : ErrorCode::out_of_memory;
  std::ostringstream text;
  text << code << ": " << name() << " cannot allocate " << format_size(size) << ". The most from "
       << source(host_accessible).name() << " is " << format_size(most) << ", and "
       << format_size(live) << " are live";
  if (known) {
    text << ". Releasing the " << format_size(refusal.released) << " in the cache did not help";
  }
  return {code, text.str()};
}

}  // namespace tenure
