#include "host.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#include "tenure/size.hpp"
#include "zero.hpp"

namespace tenure::adapters {
namespace {

tenure_allocator* host = nullptr;
bool host_is_anonymous = false;
bool host_is_trimmed = false;

// Around all blocks so far. A block is inside before its owner sees it, so relaxed order is enough.
std::atomic<std::uintptr_t> used_begin{UINTPTR_MAX};
std::atomic<std::uintptr_t> used_end{0};

void note_used(const void* pointer, std::size_t size) {
  const auto begin = reinterpret_cast<std::uintptr_t>(pointer);
  auto known = used_begin.load(std::memory_order_relaxed);
  while (begin < known && !used_begin.compare_exchange_weak(known, begin)) {
  }
  known = used_end.load(std::memory_order_relaxed);
  while (begin + size > known && !used_end.compare_exchange_weak(known, begin + size)) {
  }
}

// Host memory cannot be stitched, so sizes that keep growing leave holes that nothing fits. Their
// pages go back before the new block is first touched, and so before it adds to the resident set.
void trim_after(std::size_t size) {
  constexpr std::size_t worth_a_look = 4 * MiB;
  if (size < worth_a_look || !host_is_trimmed) [[likely]] {
    return;
  }
  const auto peak = static_cast<std::size_t>(tenure_stat(host, "peak_live_bytes"));
  const std::size_t keep = peak + peak / 8 + 32 * MiB;
  // Even a trim with nothing to give back takes the threads' lanes away.
  if (static_cast<std::size_t>(tenure_stat(host, "reserved_bytes")) > keep) {
    tenure_trim(host, keep);
  }
}

bool may_be_ours(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  return address >= used_begin.load(std::memory_order_relaxed) &&
         address < used_end.load(std::memory_order_relaxed);
}

}  // namespace

void* allocate_zeroed(std::size_t size) {
  void* const pointer = tenure_allocate(host, size, nullptr);
  if (pointer == nullptr) {
    return nullptr;
  }
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  const std::uintptr_t begin = std::max(address, used_begin.load());
  const std::uintptr_t end = std::min(address + size, used_end.load());
  note_used(pointer, size);
  trim_after(size);
  if (!host_is_anonymous) {
    std::memset(pointer, 0, size);
  } else if (begin < end) {
    zero_anonymous(reinterpret_cast<char*>(begin), end - begin);
  }
  return pointer;
}

std::size_t size_of(const void* pointer) {
  return may_be_ours(pointer) ? tenure_size_of(host, pointer) : 0;
}

TENURE_ADAPTERS_API bool tenure_adapters_addresses_are_limited() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

TENURE_ADAPTERS_API void tenure_adapters_use_host(tenure_allocator* allocator, bool anonymous,
                                                  bool trimmed) {
  host = allocator;
  host_is_anonymous = anonymous;
  host_is_trimmed = trimmed;
}

TENURE_ADAPTERS_API void* tenure_adapters_allocate(std::size_t size) {
  void* const pointer = tenure_allocate(host, size, nullptr);
  if (pointer != nullptr) [[likely]] {
    note_used(pointer, size);
    trim_after(size);
  }
  return pointer;
}

TENURE_ADAPTERS_API bool tenure_adapters_free(void* pointer) {
  return may_be_ours(pointer) && tenure_free(host, pointer, nullptr) != TENURE_NOT_FOUND;
}

}  // namespace tenure::adapters
