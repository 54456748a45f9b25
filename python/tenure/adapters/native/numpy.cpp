// NumPy's data memory handler (NEP 49). Thread-safe, and it never calls Python.
//
// It takes the place of the default handler, so it also gets the arrays that were made before it,
// and passes those on. The size that NumPy gives to `free` is not always the one it asked for.
#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "host.hpp"
#include "tenure/size.hpp"

namespace tenure::adapters {
namespace {

// PyDataMem_Handler, version 1.
struct Handler {
  char name[127];
  std::uint8_t version;
  void* context;
  void* (*malloc)(void* context, std::size_t size);
  void* (*calloc)(void* context, std::size_t count, std::size_t size);
  void* (*realloc)(void* context, void* pointer, std::size_t size);
  void (*free)(void* context, void* pointer, std::size_t size);
};

// Below this, NumPy has a cache of its own.
constexpr std::size_t cached_size = KiB;

// NumPy asks for huge pages from this size on, if its switch is on.
constexpr std::size_t huge_size = 4 * MiB;
std::atomic<bool> huge_arrays{false};
std::atomic<bool> huge_zeros{false};

const Handler* original = nullptr;

void* from_original(std::size_t size) {
  return original->malloc(original->context, size);
}

// NumPy's cache needs the interpreter's lock, and NumPy reallocates without it when it reads text.
void* from_original_uncached(std::size_t size) {
  return size < cached_size ? original->realloc(original->context, nullptr, size)
                            : from_original(size);
}

void* allocate_array(std::size_t size, void* (*otherwise)(std::size_t)) {
  if (tenure_adapters_takes(size)) {
    void* const pointer =
        tenure_adapters_allocate(std::max<std::size_t>(size, 1), size >= huge_size && huge_arrays);
    if (pointer != nullptr || !tenure_adapters_may_fall_back()) {
      return pointer;
    }
  }
  return otherwise(size);
}

void* array_malloc(void* /*context*/, std::size_t size) {
  return allocate_array(size, from_original);
}

void* array_calloc(void* /*context*/, std::size_t count, std::size_t each) {
  std::size_t size = 0;
  if (__builtin_mul_overflow(count, each, &size)) {
    return nullptr;
  }
  if (tenure_adapters_takes(size)) {
    void* const pointer =
        allocate_zeroed(std::max<std::size_t>(size, 1), size >= huge_size && huge_zeros);
    if (pointer != nullptr || !tenure_adapters_may_fall_back()) {
      return pointer;
    }
  }
  return original->calloc(original->context, count, each);
}

void* array_realloc(void* /*context*/, void* pointer, std::size_t size) {
  if (pointer == nullptr) {
    return allocate_array(size, from_original_uncached);
  }
  const std::size_t earlier = size_of(pointer);
  if (earlier == 0) {
    return original->realloc(original->context, pointer, size);
  }
  // An array that grew will grow again, which the C library does by remapping, with no copy.
  void* moved = nullptr;
  if (size > earlier && !takes_all()) {
    moved = from_original_uncached(size);
  } else if (size > earlier || size < earlier / 2) {
    moved = allocate_array(size, from_original_uncached);
  }
  if (moved != nullptr) {
    move_and_free(moved, pointer, std::min(size, earlier));
  } else if (size <= earlier) {
    abandon_tail(pointer, size);
    return pointer;
  }
  return moved;
}

void array_free(void* /*context*/, void* pointer, std::size_t size) {
  if (!tenure_adapters_free(pointer)) {
    original->free(original->context, pointer, size);
  }
}

Handler handler{"tenure", 1, nullptr, array_malloc, array_calloc, array_realloc, array_free};

}  // namespace

TENURE_ADAPTERS_API void* tenure_adapters_numpy_handler(const void* default_handler) {
  if (default_handler != &handler) {
    original = static_cast<const Handler*>(default_handler);
  }
  return &handler;
}

TENURE_ADAPTERS_API void tenure_adapters_numpy_huge_pages(bool for_arrays, bool for_zeros) {
  huge_arrays = for_arrays;
  huge_zeros = for_zeros;
}

}  // namespace tenure::adapters
