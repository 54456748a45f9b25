// The borders of host memory that is pinned in chunks. Each chunk is an allocation of its own to
// the driver, which refuses a copy that crosses from one into the next. Thread-safe.
#pragma once

#include <algorithm>

#include "core/copy_batch.hpp"

namespace tenure::cuda {

struct ChunkBorders {
  Address start = 0;
  std::size_t size = 0;
  std::size_t chunk_size = 0;

  // Those of the memory that has either side of a copy, or none. While the process has no such
  // memory, this costs one load.
  static ChunkBorders around(Address to, Address from) noexcept;

  bool contains(Address address) const noexcept { return address - start < size; }

  template <typename Visit>
  void split(CopyPiece rest, Visit visit) const {
    while (rest.size != 0) {
      const std::size_t length = std::min({rest.size, room_at(rest.to), room_at(rest.from)});
      visit(CopyPiece{rest.to, rest.from, length});
      rest = {rest.to + length, rest.from + length, rest.size - length};
    }
  }

  // The bytes from here to the next border.
  std::size_t room_at(Address address) const noexcept {
    return contains(address) ? chunk_size - (address - start) % chunk_size : unlimited;
  }
};

}  // namespace tenure::cuda
