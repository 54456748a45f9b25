#include "memory.hpp"

#include <algorithm>

#include "call.hpp"

namespace stand_in {
namespace {

constexpr uint64_t first_address = uint64_t{1} << 52;
constexpr uint64_t last_address = uint64_t{1} << 62;

}  // namespace

bool is_device_address(uint64_t address) {
  return address >= first_address;
}

uint64_t take_device_addresses(uint64_t size, uint64_t alignment) {
  uint64_t& used = driver().used_addresses;
  const uint64_t start = (first_address + used + alignment - 1) & ~(alignment - 1);
  if (start > last_address || size > last_address - start) {
    fail(CUDA_ERROR_OUT_OF_MEMORY);
  }
  used = start + size + 1 - first_address;  // the gap makes running off the end an error
  return start;
}

std::shared_ptr<Memory> create_device_memory(int device, uint64_t size) {
  Device& owner = device_at(device);
  if (size > owner.free_bytes()) {
    fail(CUDA_ERROR_OUT_OF_MEMORY);
  }
  owner.physical_bytes += size;
  owner.peak_physical_bytes = std::max(owner.peak_physical_bytes, owner.physical_bytes);
  return std::make_shared<Memory>(
      Memory{.device = device,
             .size = size,
             .contents = Contents({.size = size, .origin = next_serial()}),
             .id = next_serial()});
}

void drop_reference(Memory& memory) {
  if (--memory.references > 0) {
    return;
  }
  memory.gone = true;
  memory.file.reset();
  if (memory.host_address == 0 && memory.exporters_id == 0) {
    device_at(memory.device).physical_bytes -= memory.size;
  }
}

Region& add_region(Kind kind, uint64_t start, std::shared_ptr<Memory> memory) {
  return driver().regions[start] =
             Region{.kind = kind, .start = start, .memory = std::move(memory), .id = next_serial()};
}

Region* region_at(uint64_t address) {
  auto& regions = driver().regions;
  auto found = regions.upper_bound(address);
  if (found == regions.begin() || address >= (--found)->second.end()) {
    return nullptr;
  }
  return &found->second;
}

bool overlaps_region(uint64_t start, uint64_t size) {
  const auto& regions = driver().regions;
  const auto next = regions.lower_bound(start);
  return region_at(start) != nullptr || (next != regions.end() && next->first - start < size);
}

void remove_region(Region& region) {
  const uint64_t start = region.start;
  if (!region.users.done()) {
    report("in-use", "queued work still uses " + range_text(start, region.memory->size));
  }
  drop_reference(*region.memory);
  driver().regions.erase(start);
}

}  // namespace stand_in
