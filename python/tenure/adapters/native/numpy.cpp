// NumPy's data memory handler (NEP 49). Thread-safe, and it never calls Python.
//
// It takes the place of the default handler, so it also gets the arrays that were made before it,
// and passes those on. The size that NumPy gives to `free` is not always the one it asked for.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "host.hpp"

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

// Below this, NumPy has a cache of its own, and a block would mostly be padding.
constexpr std::size_t smallest_worthwhile = 1024;

const Handler* original = nullptr;
bool takes_all = false;

bool leaves(std::size_t size) {
  return size < smallest_worthwhile && !takes_all;
}

void* from_original(std::size_t size) {
  return original->malloc(original->context, size);
}

// NumPy's cache needs the interpreter's lock, and NumPy reallocates without it when it reads text.
void* from_original_uncached(std::size_t size) {
  return size < smallest_worthwhile ? original->realloc(original->context, nullptr, size)
                                    : from_original(size);
}

void* allocate_array(std::size_t size, void* (*otherwise)(std::size_t)) {
  if (!leaves(size)) {
    void* const pointer = tenure_adapters_allocate(std::max<std::size_t>(size, 1));
    if (pointer != nullptr || !belongs_to_parent()) {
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
  if (!leaves(size)) {
    void* const pointer = allocate_zeroed(std::max<std::size_t>(size, 1));
    if (pointer != nullptr || !belongs_to_parent()) {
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
  if (size <= earlier && size >= earlier / 2) {
    return pointer;
  }
  // An array that grew will grow again, which the C library does by remapping, with no copy.
  const bool hand_over = size > earlier && !takes_all;
  void* const moved =
      hand_over ? from_original_uncached(size) : allocate_array(size, from_original_uncached);
  if (moved == nullptr) {
    return size < earlier ? pointer : nullptr;
  }
  std::memcpy(moved, pointer, std::min(size, earlier));
  tenure_adapters_free(pointer);
  return moved;
}

void array_free(void* /*context*/, void* pointer, std::size_t size) {
  if (!tenure_adapters_free(pointer)) {
    original->free(original->context, pointer, size);
  }
}

Handler handler{"tenure", 1, nullptr, array_malloc, array_calloc, array_realloc, array_free};

}  // namespace

// Without `all`, tiny arrays and growing ones are left to the default handler.
TENURE_ADAPTERS_API void* tenure_adapters_numpy_handler(const void* default_handler, bool all) {
  if (default_handler != &handler) {
    original = static_cast<const Handler*>(default_handler);
    takes_all = all;
  }
  return &handler;
}

}  // namespace tenure::adapters
