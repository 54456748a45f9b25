// The bytes of device memory, as runs. Junk and fills are described and not stored, and a copy
// shares what it copies, so the cost follows what the host has written and not the size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace stand_in {

// Stored bytes if it has `bytes`, else one repeated value if it has `fill`, else junk.
struct Run {
  uint64_t size = 0;
  uint64_t origin = 0;  // where it starts in `bytes`, or in the endless sequence of junk
  std::optional<unsigned char> fill{};
  std::shared_ptr<const unsigned char[]> bytes{};
};

Run read_host(uint64_t address, uint64_t size);
void write_host(uint64_t address, const Run& run);

class Contents {
 public:
  Contents() = default;
  explicit Contents(const Run& whole) { runs_.emplace(0, whole); }

  std::vector<Run> read(uint64_t offset, uint64_t size) const;
  void write(uint64_t offset, const Run& run);

  // From now on the bytes are stored there. Junk is not moved, so that the file stays sparse.
  void move_to(std::shared_ptr<void> storage);

 private:
  void split_at(uint64_t offset);

  std::map<uint64_t, Run> runs_;   // by offset, with no gaps
  std::shared_ptr<void> storage_;  // in place of the runs
};

Run part_of(Run run, uint64_t offset, uint64_t size);

}  // namespace stand_in
