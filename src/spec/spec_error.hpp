// The one form of every error about a spec.
#pragma once

#include <cstddef>
#include <string>

#include "tenure/error.hpp"

namespace tenure {

// The text itself is left out, so that a secret typed into a spec by mistake reaches no log.
[[noreturn]] inline void refuse_spec(std::size_t column, const std::string& reason) {
  const std::string where = column != 0 ? ", column " + std::to_string(column) : "";
  throw Error(ErrorCode::invalid_configuration, "bad spec" + where + ": " + reason);
}

}  // namespace tenure
