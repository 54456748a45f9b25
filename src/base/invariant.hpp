// The check that the `check()` walkers are made of. It throws, so a host process survives it.
#pragma once

#include <string>

#include "tenure/error.hpp"

namespace tenure {

inline void invariant(bool holds, const char* claim) {
  if (!holds) {
    throw Error(ErrorCode::operation_failed, std::string("broken invariant: ") + claim);
  }
}

}  // namespace tenure
