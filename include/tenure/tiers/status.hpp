// What became of one block of a put, a save or a load.
#pragma once

#include <cstdint>

namespace tenure {

enum class BlockStatus : std::uint8_t {
  pending,
  done,            // it was stored, or loaded
  already_stored,  // so nothing was copied
  no_room,
  missing,  // no tier has an intact copy in this layout
  failed,   // a copy failed, or the server is away
  cancelled,
};

// True if the store took the block.
struct PutResult {
  BlockStatus status = BlockStatus::pending;

  constexpr operator bool() const noexcept { return status == BlockStatus::done; }
};

}  // namespace tenure
