#include "host.hpp"

#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>

#include "pages.hpp"
#include "repeats.hpp"
#include "tenure/pool.hpp"

namespace tenure::adapters {
namespace {

struct Host {
  tenure_allocator* allocator = nullptr;
  bool anonymous = false;
  bool advised = false;
  bool tuned = false;
  bool takes_all = false;
};

Host host;

// From this size on, the C library gives a block pages of its own.
constexpr std::size_t paged_size = 128 * KiB;

std::atomic<bool> any_huge_pages{false};

// Around all blocks so far. A block is inside before its owner sees it, so relaxed order is enough.
std::atomic<std::uintptr_t> used_begin{UINTPTR_MAX};
std::atomic<std::uintptr_t> used_end{0};

Repeats repeats;

// Returns the part of the block that may have been used before.
std::span<char> note_used(void* pointer, std::size_t size) {
  const auto begin = reinterpret_cast<std::uintptr_t>(pointer);
  auto lowest = used_begin.load(std::memory_order_relaxed);
  while (begin < lowest && !used_begin.compare_exchange_weak(lowest, begin)) {
  }
  auto highest = used_end.load(std::memory_order_relaxed);
  while (begin + size > highest && !used_end.compare_exchange_weak(highest, begin + size)) {
  }
  const std::uintptr_t from = std::max(begin, lowest);
  const std::uintptr_t to = std::min(begin + size, highest);
  return {reinterpret_cast<char*>(from), from < to ? to - from : 0};
}

std::size_t statistic(const char* name) {
  return static_cast<std::size_t>(tenure_stat(host.allocator, name));
}

// Even a trim with nothing to give back takes the threads' lanes away.
void trim_to(std::size_t keep) {
  if (statistic("reserved_bytes") > keep) {
    tenure_trim(host.allocator, keep);
  }
}

// Host memory cannot be stitched, so sizes that keep growing leave holes that nothing fits.
void trim_holes() {
  const std::size_t peak = statistic("peak_live_bytes");
  trim_to(peak + peak / 8 + 32 * MiB);
}

// Under such a limit, the program's next malloc may need the addresses of the free pages at once.
void trim_for_address_limit() {
  if (rlimit limit{}; ::getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    trim_to(statistic("live_bytes") + limit.rlim_cur / 16);
  }
}

// Without Tenure, what is free in malloc's heap would have served the blocks that come here. So it
// goes back each time that our addresses have grown by a good part.
void trim_malloc_after_growth() {
  static std::atomic<std::size_t> next_at{16 * MiB};
  const std::size_t used =
      used_end.load(std::memory_order_relaxed) - used_begin.load(std::memory_order_relaxed);
  if (used >= next_at.load(std::memory_order_relaxed)) [[unlikely]] {
    next_at = used + std::max(used / 16, 16 * MiB);
#ifdef __GLIBC__
    ::malloc_trim(0);
#endif
  }
}

bool may_be_ours(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  return address >= used_begin.load(std::memory_order_relaxed) &&
         address < used_end.load(std::memory_order_relaxed);
}

void* allocate(std::size_t size, bool huge_pages, bool zeroed) {
  auto* const pointer = static_cast<char*>(tenure_allocate(host.allocator, size, nullptr));
  if (pointer == nullptr) [[unlikely]] {
    return nullptr;
  }
  const std::span<char> used = note_used(pointer, size);
  if (host.tuned && size >= 4 * MiB) {
    trim_holes();
  }
  trim_malloc_after_growth();
  if (huge_pages && host.advised) {
    any_huge_pages.store(true, std::memory_order_relaxed);
    advise_huge_pages(pointer, size, true);
  }
  const bool reuse =
      size < paged_size || !host.tuned || repeats.note_allocation(size, __builtin_frame_address(0));
  if (zeroed && !host.anonymous) {
    std::memset(pointer, 0, size);
  } else if (zeroed) {
    zero_pages(used.data(), used.size(), reuse);
  } else if (!reuse) {
    discard_pages(used.data(), used.size());
  }
  return pointer;
}

}  // namespace

bool takes_all() {
  return host.takes_all;
}

void* allocate_zeroed(std::size_t size, bool huge_pages) {
  return allocate(size, huge_pages, true);
}

std::size_t size_of(const void* pointer) {
  return may_be_ours(pointer) ? tenure_size_of(host.allocator, pointer) : 0;
}

void abandon_tail(void* pointer, std::size_t size) {
  if (const std::size_t tail = size_of(pointer) - size; host.anonymous && tail >= paged_size) {
    discard_pages(static_cast<char*>(pointer) + size, tail);
  }
}

void move_and_free(void* to, void* pointer, std::size_t size) {
  abandon_tail(pointer, size);
  if (host.anonymous && size >= paged_size) {
    move_pages(static_cast<char*>(to), static_cast<char*>(pointer), size);
  } else {
    std::memcpy(to, pointer, size);
  }
  tenure_adapters_free(pointer);
}

TENURE_ADAPTERS_API void tenure_adapters_use_host(tenure_allocator* allocator, bool anonymous,
                                                  bool advised, bool tuned, bool takes_all) {
  host = {allocator, anonymous, advised, tuned, takes_all};
}

// A tiny block would mostly be padding and bookkeeping here.
TENURE_ADAPTERS_API bool tenure_adapters_takes(std::size_t size) {
  const std::size_t padding = -size % Pool::alignment;
  return host.takes_all || (size >= KiB && padding <= size / 32);
}

TENURE_ADAPTERS_API void* tenure_adapters_allocate(std::size_t size, bool huge_pages) {
  return allocate(size, huge_pages, false);
}

// Sparse arrays may add up to more than any capacity. In a forked child, `shm` is the parent's.
TENURE_ADAPTERS_API bool tenure_adapters_may_fall_back() {
  return host.tuned || tenure_last_status() == TENURE_NOT_ACCESSIBLE;
}

TENURE_ADAPTERS_API bool tenure_adapters_free(void* pointer) {
  const std::size_t size = size_of(pointer);
  if (size >= paged_size) {
    repeats.note_free(size);
    if (size >= 2 * MiB && any_huge_pages.load(std::memory_order_relaxed)) {
      advise_huge_pages(static_cast<char*>(pointer), size, false);
    }
  }
  const bool freed = size != 0 && tenure_free(host.allocator, pointer, nullptr) == TENURE_OK;
  if (host.tuned && size >= paged_size) {
    trim_for_address_limit();
  }
  return freed;
}

}  // namespace tenure::adapters
