// Plain allocations and events that are shared between processes. A handle names its process.
//
// Work runs only when its own process waits for it. So an event's work is finished as it is
// exported, or recorded after that, and in the other process the event is always complete.
#include <fcntl.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <string>

#include "call.hpp"
#include "shared_file.hpp"

namespace stand_in {
namespace {

enum class Shared : uint64_t { memory = 0x79726f6d656d, event = 0x746e657665 };

struct IpcName {
  Shared what{};
  int process = ::getpid();
  int descriptor = 0;
  uint64_t id = 0;
  uint64_t unused[5] = {};
};

template <class Handle>
IpcName name_in(const Handle& handle, Shared what) {
  const auto name = std::bit_cast<IpcName>(handle);
  if (name.what != what || name.process <= 0 || ::kill(name.process, 0) != 0) {
    fail(CUDA_ERROR_INVALID_VALUE);
  }
  if (name.process == ::getpid()) {
    refuse(CUDA_ERROR_INVALID_CONTEXT, "export", "a handle is for other processes");
  }
  return name;
}

Region* opened_region(const IpcName& name) {
  for (auto& [start, region] : driver().regions) {
    if (region.exporter == name.process && region.memory->exporters_id == name.id) {
      return &region;
    }
  }
  return nullptr;
}

Region& open_region(const IpcName& name) {
  const std::string path =
      "/proc/" + std::to_string(name.process) + "/fd/" + std::to_string(name.descriptor);
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  auto memory = descriptor >= 0 ? open_shared(SharedFile(descriptor).descriptor()) : nullptr;
  if (!memory || memory->exporters_id != name.id) {
    fail(CUDA_ERROR_INVALID_VALUE);  // it has been freed
  }
  if (memory->device != current_device()) {
    Device& device = device_at(current_device());
    if (device.settings.unreachable_peers.contains(memory->device)) {
      fail(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    }
    device.enabled_peers.insert(memory->device);
  }
  const uint64_t start = take_device_addresses(memory->size, granularity);
  Region& region = add_region(Kind::device, start, std::move(memory));
  region.exporter = name.process;
  return region;
}

}  // namespace

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return call(__func__, needs_context, [&] {
    CUipcMemHandle& result = pointee(handle);
    const Region* const region = region_at(address);
    require(region != nullptr && region->kind == Kind::device && region->start == address, "export",
            "no allocation of cuMemAlloc starts there");
    result =
        std::bit_cast<CUipcMemHandle>(IpcName{.what = Shared::memory,
                                              .descriptor = share(*region->memory).descriptor(),
                                              .id = region->memory->id});
  });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return call(__func__, memory_call | needs_context, [&] {
    CUdeviceptr& result = pointee(address);
    require(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, "argument", "there is only one flag");
    const IpcName name = name_in(handle, Shared::memory);
    Region* const opened = opened_region(name);
    Region& region = opened != nullptr ? *opened : open_region(name);
    ++region.opens;
    result = region.start;
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return call(__func__, memory_call | needs_context | undoing | may_wait, [&] {
    Region* const region = region_at(address);
    require(region != nullptr && region->opens > 0 && region->start == address, "free",
            "no opened handle starts there");
    if (--region->opens == 0) {
      remove_region(*region);
    }
  });
}

CUresult cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event_handle) {
  return call(__func__, plain, [&] {
    CUipcEventHandle& result = pointee(handle);
    Event& event = look_up(driver().events, event_handle, CUDA_ERROR_INVALID_HANDLE);
    if (!event.interprocess) {
      refuse(CUDA_ERROR_INVALID_HANDLE, "export", "the event was not created as interprocess");
    }
    event.shared = true;
    result = std::bit_cast<CUipcEventHandle>(
        IpcName{.what = Shared::event, .id = reinterpret_cast<uint64_t>(event_handle)});
    finish(event.position);
  });
}

CUresult cuIpcOpenEventHandle(CUevent* event, CUipcEventHandle handle) {
  return call(__func__, needs_context, [&] {
    CUevent& result = pointee(event);
    name_in(handle, Shared::event);
    result = new_handle<CUevent>();
    driver().events[result] = {.device = current_device(), .shared = true};
  });
}

}  // namespace stand_in
