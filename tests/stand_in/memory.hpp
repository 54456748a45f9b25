// Physical memory, and the address ranges through which it is reached.
//
// Races are tracked on the physical bytes, so that they show through any mapping. Pending use is
// tracked on the address range, since one mapping of a page may go while another is busy.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "contents.hpp"
#include "queue.hpp"

namespace stand_in {

inline constexpr uint64_t granularity = 2 << 20;

struct Access {
  uint64_t begin = 0;
  uint64_t end = 0;
  bool writes = false;
  std::shared_ptr<Queue> queue;
  uint64_t count = 0;  // it is over once the queue has completed this many tasks
};

class SharedFile;

struct Memory {
  int device = 0;
  uint64_t size = 0;
  uint64_t host_address = 0;  // 0 on a device, whose bytes are in `contents`
  Contents contents{};
  bool gone = false;   // work that a wrong client left queued must not touch it
  int references = 1;  // of device memory: its handle or allocation, and its mappings
  std::vector<Access> accesses{};
  int handle_types = 0;                // as which it could be exported
  uint64_t id = 0;                     // of device memory; it is also the value of its handle
  int handle_references = 0;           // how many times the handle must be released
  uint64_t exporters_id = 0;           // 0 unless it was imported
  std::shared_ptr<SharedFile> file{};  // once it has been exported
};

enum class Kind { device, managed, pinned, registered, mapping };

struct Region {
  Kind kind = Kind::device;
  uint64_t start = 0;
  std::shared_ptr<Memory> memory;
  bool read_only = false;       // of a registration
  std::map<int, int> grants{};  // of a mapping: access flags by device
  Clock users{};
  uint64_t id = 0;
  int exporter = 0;  // of cuIpcOpenMemHandle: the process, and how many times it must be closed
  int opens = 0;

  uint64_t end() const { return start + memory->size; }
};

// Device addresses lie where no host mapping does, and are never used twice.
bool is_device_address(uint64_t address);
uint64_t take_device_addresses(uint64_t size, uint64_t alignment);

std::shared_ptr<Memory> create_device_memory(int device, uint64_t size);
void drop_reference(Memory& memory);

Region& add_region(Kind kind, uint64_t start, std::shared_ptr<Memory> memory);
Region* region_at(uint64_t address);
bool overlaps_region(uint64_t start, uint64_t size);

// Reports work that still uses the region, then removes it all the same, as a driver would.
void remove_region(Region& region);

}  // namespace stand_in
