#include "support/heap_fault.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <utility>

#include "support/sanitizers.hpp"

namespace tenure::test {
namespace {

thread_local std::size_t calls_until_fault = 0;  // 0 when there is none to come
std::atomic<std::ptrdiff_t> blocks_of_ended_threads{0};

thread_local std::ptrdiff_t heap_blocks = 0;

// A worker frees blocks that the thread which started it has allocated, so its count outlives it.
// A thread_local's destructor would not do: glibc aborts if the heap has no room to register one.
[[maybe_unused]] void count_blocks(std::ptrdiff_t change) noexcept {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    ::pthread_key_create(&made,
                         [](void*) { blocks_of_ended_threads += std::exchange(heap_blocks, 0); });
    return made;
  }();
  ::pthread_setspecific(key, &heap_blocks);
  heap_blocks += change;
}

}  // namespace

bool HeapFault::available() {
  return !TENURE_SANITIZED;
}

HeapFault::HeapFault(std::size_t calls_that_succeed) {
  calls_until_fault = calls_that_succeed + 1;
}

HeapFault::~HeapFault() {
  calls_until_fault = 0;
}

bool HeapFault::fired() {
  return calls_until_fault == 0;
}

std::ptrdiff_t HeapFault::blocks() {
  return heap_blocks + blocks_of_ended_threads;
}

}  // namespace tenure::test

#if !TENURE_SANITIZED
void* operator new(std::size_t size, std::align_val_t alignment) {
  std::size_t& countdown = tenure::test::calls_until_fault;
  void* memory = nullptr;
  if ((countdown != 0 && --countdown == 0) ||
      ::posix_memalign(&memory, static_cast<std::size_t>(alignment), size) != 0) {
    throw std::bad_alloc();
  }
  tenure::test::count_blocks(1);
  return memory;
}

void* operator new(std::size_t size) {
  return operator new (size, std::align_val_t{alignof(std::max_align_t)});
}

void operator delete(void* memory) noexcept {
  tenure::test::count_blocks(memory != nullptr ? -1 : 0);
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*size*/) noexcept {
  operator delete(memory);
}

void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  operator delete(memory);
}
#endif
