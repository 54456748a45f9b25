// A tier in a folder, which has its blocks again after a restart or a crash. docs/disk-tier.md has
// what it promises, and its format.
#pragma once

#include <cstddef>
#include <string>

#include "tenure/tiers/tier.hpp"

namespace tenure {

struct DiskTierOptions {
  std::string dir;  // made if it is missing
  std::size_t size = 0;
  bool io_uring = true;
  bool shrink = false;  // it may drop more than half of the folder's blocks to fit `size`
};

// All block sizes share `size`. Of one it holds exactly `size` / block size blocks, or as many as
// the disk has room for, and takes that space as they come. The store that opens it throws
// `invalid_configuration`, and changes nothing, if the folder is in use, has only other block sizes
// than the store's own, has a newer format, has more than twice as much as fits, or holds something
// else. If it has more than fits, it keeps the newest sequences, and says so in the notes of its
// statistics.
TENURE_API Tier disk_tier(const DiskTierOptions& options);

}  // namespace tenure
