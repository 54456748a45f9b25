// What the functions of the C interface share: the handle, and the way from exceptions to statuses.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/pointer_allocator.hpp"
#include "tenure/tenure.h"

struct tenure_allocator {
  std::shared_ptr<tenure::PointerAllocator> pointers;
  std::shared_ptr<tenure::Allocator> allocator;
};

namespace tenure::c_api {

// Makes the exception in flight this thread's last error, and returns its status.
int remember_exception() noexcept;

template <typename Action>
int guarded(Action action) noexcept {
  try {
    action();
    return TENURE_OK;
  } catch (...) {
    return remember_exception();
  }
}

// What `action` returns, or else `failure`.
template <typename Result, typename Action>
Result result_or(Result failure, Action action) noexcept {
  guarded([&] { failure = static_cast<Result>(action()); });
  return failure;
}

template <typename Action>
std::int64_t count_from(Action action) noexcept {
  return result_or(std::int64_t{-1}, action);
}

template <typename Action>
auto pointer_from(Action action) noexcept {
  return result_or<decltype(action())>(nullptr, action);
}

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_null(const char* name) {
  throw Error(ErrorCode::invalid_argument, std::string(name) + " is NULL");
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) [[unlikely]] {
    refuse_null(name);
  }
  return pointer;
}

// As snprintf: writes what fits, ends that with a NUL, and returns the length of the whole.
std::size_t copy_out(std::string_view whole, char* text, std::size_t capacity);

// Throws `not_found`, with the nearest name.
std::uint64_t stat_named(std::string_view name, const std::vector<NamedStat>& stats);

// A struct that may grow comes with its size. `least` is its size in the first version.
void require_size(const char* type, std::size_t size, std::size_t least);

inline Allocator& inner(tenure_allocator* handle) {
  return *required(handle, "the allocator")->allocator;
}

inline PointerAllocator& pointers(tenure_allocator* handle) {
  return *required(handle, "the allocator")->pointers;
}

}  // namespace tenure::c_api
