// A tier's share of the memory of this process. All claims together fit the host's memory, and no
// two cover the same byte. Different claims may be used from different threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tenure/tiers/layout.hpp"

namespace tenure {

class MemoryClaim {
 public:
  MemoryClaim();
  MemoryClaim(const MemoryClaim&) = delete;
  MemoryClaim& operator=(const MemoryClaim&) = delete;
  ~MemoryClaim();

  // Before the memory is allocated. Pages are backed only as blocks come, so a tier that is too
  // large would have its process killed hours later. Throws `OutOfMemory`.
  void admit(Place place, std::size_t size);

  // The same for memory that exists already.
  void admit(const Layout& layout);

  // Throws `invalid_configuration` if another claim covers any of it, through whichever mapping.
  void cover(const Layout& layout);

 private:
  struct FileRange {
    std::string file;
    std::uint64_t first = 0;
    std::uint64_t end = 0;
  };

  static std::vector<FileRange> file_ranges_of(const Layout& layout);
  bool shares_a_file_range(const MemoryClaim& other) const noexcept;
  bool overlaps(const MemoryClaim& other) const noexcept;

  std::uint32_t fork_depth_;
  std::size_t host_bytes_ = 0;
  bool is_pinned_ = false;
  std::vector<Region> regions_;
  std::vector<FileRange> file_ranges_;  // behind those of the regions that are shared mappings
};

}  // namespace tenure
