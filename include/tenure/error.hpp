// How Tenure reports failure.
//
// Running out of room is a return value wherever a function's name starts with `try_`, and an
// `OutOfMemory` elsewhere. Every other failure is an `Error`. Freeing never throws.
#pragma once

#include <iosfwd>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tenure/export.h"

namespace tenure {

// The values are those of `tenure_status` in the C interface, and never change.
enum class ErrorCode {
  allocation_failed = 1,
  out_of_memory = 2,
  too_large = 3,  // would not fit even if everything else were freed
  not_accessible = 4,
  invalid_configuration = 5,
  invalid_argument = 6,
  out_of_bounds = 7,
  read_only = 8,
  already_registered = 9,
  not_registered = 10,
  not_found = 11,
  operation_failed = 12,
  driver = 13,
  transport = 14,
  io = 15,
};

TENURE_API std::string_view to_string(ErrorCode code) noexcept;
TENURE_API std::ostream& operator<<(std::ostream& out, ErrorCode code);

class TENURE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

// Its code is `out_of_memory` or `too_large`.
class TENURE_API OutOfMemory : public std::bad_alloc {
 public:
  OutOfMemory(ErrorCode code, const std::string& message) : error_(code, message) {}

  ErrorCode code() const noexcept { return error_.code(); }
  const char* what() const noexcept override { return error_.what(); }

 private:
  Error error_;  // copies without throwing, which a std::string would not
};

}  // namespace tenure
