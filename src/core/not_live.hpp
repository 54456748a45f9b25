// The error for a block that an allocator does not know.
#pragma once

#include "base/text.hpp"
#include "tenure/allocator.hpp"

namespace tenure {

inline Error not_live(const Allocator& allocator, Address address) {
  return {ErrorCode::not_found, to_hex(address) + " is not a live block of " + allocator.name() +
                                    ": it was freed already, or came from elsewhere"};
}

}  // namespace tenure
