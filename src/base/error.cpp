#include "tenure/error.hpp"

#include <ostream>

namespace tenure {

std::string_view to_string(ErrorCode code) noexcept {
  switch (code) {
    case ErrorCode::allocation_failed:
      return "allocation failed";
    case ErrorCode::out_of_memory:
      return "out of memory";
    case ErrorCode::too_large:
      return "too large ever to fit";
    case ErrorCode::not_accessible:
      return "not accessible";
    case ErrorCode::invalid_configuration:
      return "invalid configuration";
    case ErrorCode::invalid_argument:
      return "invalid argument";
    case ErrorCode::out_of_bounds:
      return "out of bounds";
    case ErrorCode::read_only:
      return "read-only";
    case ErrorCode::already_registered:
      return "already registered";
    case ErrorCode::not_registered:
      return "not registered";
    case ErrorCode::not_found:
      return "not found";
    case ErrorCode::operation_failed:
      return "operation failed";
    case ErrorCode::driver:
      return "driver error";
    case ErrorCode::transport:
      return "transport error";
    case ErrorCode::io:
      return "I/O error";
  }
  return "unknown error";
}

std::ostream& operator<<(std::ostream& out, ErrorCode code) {
  return out << to_string(code);
}

}  // namespace tenure
