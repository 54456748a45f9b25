// Blocks of any size, for a store that has several.
#pragma once

#include "tiers/fixture.hpp"

namespace tenure::test {

// The bytes depend on the size too, so one size's block never passes for another's.
inline std::string sized_bytes(Key key, std::size_t size) {
  std::string bytes(size, static_cast<char>(key.low * 7 + size % 251));
  std::memcpy(bytes.data(), &key, sizeof key);
  return bytes;
}

inline void put_sized(BlockStore& store, std::size_t size, std::uint64_t first, std::size_t count,
                      const Namespace& space = {}) {
  for (const Key key : keys_from(first, count)) {
    store.put(space, key, region_of(sized_bytes(key, size)));
  }
}

// Fails the test if any has wrong bytes.
inline std::size_t count_intact(BlockStore& store, std::size_t size, std::uint64_t first,
                                std::size_t count) {
  const auto sized = store.with_block_size(size);
  std::size_t found = 0;
  for (const Key key : keys_from(first, count)) {
    if (const Lease lease = sized->lease({}, key)) {
      EXPECT_TRUE(leased_bytes(lease) == sized_bytes(key, size)) << key << " of " << size;
      ++found;
    }
  }
  return found;
}

}  // namespace tenure::test
