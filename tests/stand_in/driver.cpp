#include "driver.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "lock.hpp"

namespace stand_in {
namespace {

uint64_t from_environment(const char* name, uint64_t fallback, uint64_t most) {
  const char* const text = std::getenv(name);
  if (text == nullptr || *text == '\0') {
    return fallback;
  }
  char* end = nullptr;
  const uint64_t value = std::strtoull(text, &end, 10);
  if (*end != '\0' || value > most) {
    std::fprintf(stderr, "stand-in driver: %s=%s is not a number in range\n", name, text);
    std::_Exit(1);
  }
  return value;
}

DeviceSettings default_settings(size_t device) {
  DeviceSettings settings;
  settings.total_bytes = from_environment("STAND_IN_MEMORY", uint64_t{80} << 30, uint64_t{1} << 50);
  // No machine has this domain, so a lookup in sysfs cannot find some real device by accident.
  char bus_id[32];
  std::snprintf(bus_id, sizeof bus_id, "FFFE:%02zX:00.0", device + 1);
  settings.pci_bus_id = bus_id;
  settings.attributes = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
                         {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
                         {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
                         {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
                         {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
                         {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
                         {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, static_cast<int>(device) + 1},
                         {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
                         {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
                         {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
                         {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1},
                         {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1},
                         {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
                         {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1},
                         {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1},
                         {CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, 1},
                         {CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, -1}};
  return settings;
}

uint64_t count_regions(Kind kind) {
  const auto& regions = driver().regions;
  return std::count_if(regions.begin(), regions.end(),
                       [&](const auto& entry) { return entry.second.kind == kind; });
}

// When the library loads, so that no thread can be inside the lock yet.
__attribute__((constructor)) void watch_forks() {
  on_fork([] {
    driver().forked = driver().initialised;
    driver().violations.clear();  // they are the parent's to report
  });
}

}  // namespace

Driver& driver() {
  static Driver* state = nullptr;
  if (state == nullptr) {
    state = new Driver;
    state->devices.resize(from_environment("STAND_IN_DEVICES", 2, 64));
    restore_settings(*state);
  }
  return *state;
}

Thread& this_thread() {
  // Only a number is thread-local, since static destructors call in after thread-locals are gone.
  thread_local const uint64_t id = next_serial();
  Thread& thread = driver().threads[id];
  thread.id = id;
  return thread;
}

void restore_settings(Driver& state) {
  state.settings = {};
  for (size_t device = 0; device < state.devices.size(); ++device) {
    state.devices[device].settings = default_settings(device);
  }
}

uint64_t count_live(StandInResource resource) {
  const Driver& state = driver();
  uint64_t sum = 0;
  switch (resource) {
    case STAND_IN_DEVICE_ALLOCATIONS:
      return count_regions(Kind::device);
    case STAND_IN_MANAGED_ALLOCATIONS:
      return count_regions(Kind::managed);
    case STAND_IN_HOST_ALLOCATIONS:
      return count_regions(Kind::pinned);
    case STAND_IN_REGISTRATIONS:
      return count_regions(Kind::registered);
    case STAND_IN_RESERVATIONS:
      return state.reservations.size();
    case STAND_IN_HANDLES:
      return state.handles.size();
    case STAND_IN_MAPPINGS:
      return count_regions(Kind::mapping);
    case STAND_IN_STREAMS:
      return state.streams.size();
    case STAND_IN_EVENTS:
      return state.events.size();
    case STAND_IN_GRAPHS:
      return state.graphs.size() + state.instances.size();
    case STAND_IN_ALL_RESOURCES:
      for (int each = 0; each < STAND_IN_ALL_RESOURCES; ++each) {
        sum += count_live(static_cast<StandInResource>(each));
      }
      break;
    case STAND_IN_CONTEXT_RETAINS:
      for (const Device& device : state.devices) {
        sum += device.retains;
      }
      break;
    case STAND_IN_RESERVED_ADDRESS_BYTES:
      return state.reserved_bytes;
  }
  return sum;
}

uint64_t next_serial() {
  return ++driver().serial;
}

}  // namespace stand_in
