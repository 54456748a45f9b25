// What the functions of the C interface share: the handle, and the way from exceptions to statuses.
#pragma once

#include <memory>
#include <string>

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

inline Allocator& inner(tenure_allocator* handle) {
  return *required(handle, "the allocator")->allocator;
}

inline PointerAllocator& pointers(tenure_allocator* handle) {
  return *required(handle, "the allocator")->pointers;
}

}  // namespace tenure::c_api
