// All the state of the stand-in. It is reached only under the Lock, and is never destroyed.
// A device has only its primary context, so one record serves for both.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "control.h"
#include "cuda_api.hpp"
#include "memory.hpp"
#include "queue.hpp"
#include "work.hpp"

namespace stand_in {

inline constexpr size_t most_peers = 8;       // of one device, as without NVSwitch
inline constexpr int greatest_priority = -5;  // of a stream; the least is 0

struct Node {
  Work work;
  uint64_t stream_id = 0;  // the nodes of one stream are in order
  std::set<size_t> after;  // the nodes that it follows directly
};

struct Capture {
  uint64_t id = 0;
  CUgraph graph = nullptr;  // the handle that ending it will give
  uint64_t origin_id = 0;
  uint64_t thread_id = 0;
  CUstreamCaptureMode mode = 0;
  bool invalidated = false;
  bool ended = false;
  std::vector<Node> nodes{};
};

// A place in a capture: the nodes that whatever comes next must follow.
struct CapturePoint {
  std::shared_ptr<Capture> capture;
  std::set<size_t> after;
};

struct Stream {
  uint64_t id = 0;
  int device = 0;
  bool blocking = false;  // it synchronises with the legacy stream
  bool legacy = false;
  int priority = 0;  // reported back, with no effect on the order of work
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  Clock position{};
  CapturePoint captured{};
};

struct Event {
  int device = 0;
  Clock position{};
  CapturePoint captured{};
  bool interprocess = false;
  bool shared = false;  // another process may wait for it
};

struct GraphInstance {
  std::vector<Node> nodes;
  Clock last_launch{};
};

struct DeviceSettings {
  uint64_t total_bytes = 0;
  std::string pci_bus_id;
  std::map<int, int> attributes;
  std::set<int> unreachable_peers;
  CUresult sticky_error = CUDA_SUCCESS;
};

struct Device {
  DeviceSettings settings;
  uint64_t physical_bytes = 0;
  uint64_t peak_physical_bytes = 0;
  uint64_t retains = 0;
  bool active = false;  // from a retain until the last release, or a reset
  std::set<int> enabled_peers;
  std::shared_ptr<Stream> legacy_stream;
  Clock blocking_work;  // these two outlive the streams that the work is on
  Clock all_work;

  uint64_t free_bytes() const {
    return settings.total_bytes > physical_bytes ? settings.total_bytes - physical_bytes : 0;
  }
};

struct Thread {
  uint64_t id = 0;
  std::vector<int> contexts;
  std::map<int, std::shared_ptr<Stream>> default_streams;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  const char* function = "";  // the call that it is in
  bool in_host_function = false;
};

struct Fault {
  uint64_t countdown = 0;  // 0 when disarmed
  CUresult result = CUDA_SUCCESS;
  std::string function{};
  bool include_undoing = false;
  bool lasts = false;
  const char* fired_in = nullptr;
};

struct PinningRefusal {
  unsigned flags = 0;
  uint64_t above_bytes = 0;
  CUresult result = CUDA_SUCCESS;
};

struct Settings {
  std::chrono::milliseconds hold_timeout{10'000};
  Fault fault;
  std::vector<PinningRefusal> pinning_refusals;
  bool shut_down = false;
};

struct Driver {
  Settings settings;
  bool initialised = false;
  bool forked = false;
  bool has_runtime = false;
  uint64_t serial = 0;
  std::string violations;
  std::string taken_violations;
  std::map<std::string_view, uint64_t> calls;
  uint64_t memory_calls = 0;
  uint64_t possible_waits = 0;

  std::vector<Device> devices;
  std::map<uint64_t, Thread> threads;

  uint64_t used_addresses = 0;
  uint64_t reserved_bytes = 0;
  std::map<uint64_t, uint64_t> reservations;  // sizes by address
  std::map<uint64_t, Region> regions;
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<Memory>> handles;

  std::map<CUstream, std::shared_ptr<Stream>> streams;
  std::vector<CUstream> spare_stream_handles;
  std::vector<std::shared_ptr<Stream>> capturing;
  std::set<std::shared_ptr<Queue>> busy;
  std::multimap<CUstream, std::shared_ptr<Stream>> held;
  std::map<CUevent, Event> events;
  std::map<CUgraph, std::vector<Node>> graphs;
  std::map<CUgraphExec, GraphInstance> instances;
};

Driver& driver();
Thread& this_thread();
void restore_settings(Driver& state);
uint64_t count_live(StandInResource resource);

// Never 0, and never the same twice.
uint64_t next_serial();

template <class Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(0x10000 + 16 * next_serial());
}

}  // namespace stand_in
