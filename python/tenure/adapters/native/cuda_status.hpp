// The failures of libtenure's C interface as exceptions again, and exceptions as text for ctypes.
#pragma once

#include <exception>
#include <string>

#include "tenure/error.hpp"
#include "tenure/tenure.h"

namespace tenure::adapters {

inline Error last_failure() {
  return {static_cast<ErrorCode>(tenure_last_status()), tenure_last_error()};
}

inline void require_ok(int status) {
  if (status != TENURE_OK) {
    throw last_failure();
  }
}

inline bool is_out_of_memory(ErrorCode code) noexcept {
  return code == ErrorCode::out_of_memory || code == ErrorCode::too_large;
}

inline thread_local std::string cuda_failure;

// Returns a `tenure_status`, and leaves the reason in `cuda_failure`.
template <typename Action>
int status_of(Action action) noexcept {
  try {
    action();
    return TENURE_OK;
  } catch (const Error& error) {
    cuda_failure = error.what();
    return static_cast<int>(error.code());
  } catch (const std::exception& error) {
    cuda_failure = error.what();
    return TENURE_OPERATION_FAILED;
  }
}

}  // namespace tenure::adapters
