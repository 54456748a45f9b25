// Starting the driver, naming errors, and devices with their primary contexts.
#include <algorithm>
#include <cstdio>

#include "call.hpp"
#include "capture.hpp"

namespace stand_in {
namespace {

// The top of the thread's stack of contexts, or -1, where it can be read without the lock.
thread_local int top_device = -1;

void note_top_device() {
  const std::vector<int>& contexts = this_thread().contexts;
  top_device = contexts.empty() ? -1 : contexts.back();
}

void name_error(CUresult error, const char** text) {
  pointee(text) = nullptr;
#define STAND_IN_RESULT_NAME(name, value) {name, #name},
  constexpr std::pair<CUresult, const char*> names[] = {STAND_IN_RESULTS(STAND_IN_RESULT_NAME)};
  for (const auto& [result, name] : names) {
    if (result == error) {
      *text = name;
      return;
    }
  }
  fail(CUDA_ERROR_INVALID_VALUE);
}

void copy_text(char* to, int capacity, const std::string& text) {
  require(capacity > 0, "argument", "the length must be positive");
  std::snprintf(&pointee(to), capacity, "%s", text.c_str());
}

bool can_reach(int device, int peer) {
  device_at(peer);
  return !device_at(device).settings.unreachable_peers.contains(peer) && device != peer;
}

// Mapped memory belongs to no context.
bool owns_resources(int device) {
  const auto any = [](const auto& table, const auto& test) {
    return std::any_of(table.begin(), table.end(), [&](const auto& e) { return test(e.second); });
  };
  const Driver& state = driver();
  return any(state.streams, [&](const auto& stream) { return stream->device == device; }) ||
         any(state.events, [&](const Event& event) { return event.device == device; }) ||
         any(state.regions, [&](const Region& region) {
           return region.kind != Kind::mapping && region.memory->device == device;
         });
}

void reset_context(int device) {
  device_at(device).active = false;
  device_at(device).enabled_peers.clear();
  if (owns_resources(device)) {
    report("context", "a reset, or the last release, of one that has memory, streams or events");
  }
}

}  // namespace

CUresult cuInit(unsigned flags) {
  return call(__func__, before_init, [&] {
    require(flags == 0, "argument", "the flags must be 0");
    if (driver().devices.empty()) {
      fail(CUDA_ERROR_NO_DEVICE);
    }
    driver().initialised = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return call(__func__, before_init, [&] { pointee(version) = 13000; });
}

CUresult cuGetErrorName(CUresult error, const char** text) {
  return call(__func__, describes_error, [&] { name_error(error, text); });
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return call(__func__, describes_error, [&] { name_error(error, text); });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, plain, [&] { pointee(count) = static_cast<int>(driver().devices.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, plain, [&] {
    if (static_cast<size_t>(ordinal) >= driver().devices.size()) {
      fail(CUDA_ERROR_INVALID_DEVICE);  // a fair way to ask whether it exists
    }
    pointee(device) = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  return call(__func__, plain, [&] {
    device_at(device);
    copy_text(name, capacity, "Stand-in GPU");
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return call(__func__, plain, [&] {
    pointee(uuid) = {};
    copy_text(uuid->bytes, sizeof uuid->bytes, device_at(device).settings.pci_bus_id);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, plain, [&] {
    require(attribute > 0, "argument", "there is no such attribute");
    pointee(value) = device_at(device).settings.attributes[attribute];
  });
}

CUresult cuDeviceGetPCIBusId(char* id, int capacity, CUdevice device) {
  return call(__func__, plain,
              [&] { copy_text(id, capacity, device_at(device).settings.pci_bus_id); });
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
  return call(__func__, plain, [&] { pointee(bytes) = device_at(device).settings.total_bytes; });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return call(__func__, plain, [&] { pointee(can) = can_reach(device, peer) ? 1 : 0; });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return call(__func__, plain, [&] {
    pointee(active) = device_at(device).active ? 1 : 0;
    pointee(flags) = 0;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, plain, [&] {
    Device& retained = device_at(device);
    pointee(context) = context_of(device);
    ++retained.retains;
    retained.active = true;
  });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  return call(__func__, undoing, [&] {
    Device& released = device_at(device);
    if (released.retains == 0) {
      refuse(CUDA_ERROR_INVALID_CONTEXT, "context", "the primary context is not retained");
    }
    if (--released.retains == 0) {
      reset_context(device);
    }
  });
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
  return call(__func__, undoing, [&] { reset_context(device); });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  return call(__func__, plain, [&] {
    this_thread().contexts.push_back(device_of(context));
    note_top_device();
  });
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  return call(__func__, undoing, [&] {
    std::vector<int>& contexts = this_thread().contexts;
    if (contexts.empty()) {
      refuse(CUDA_ERROR_INVALID_CONTEXT, "context", "no context is current");
    }
    if (context != nullptr) {
      *context = context_of(contexts.back());
    }
    contexts.pop_back();
    note_top_device();
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, plain, [&] {
    const std::vector<int>& contexts = this_thread().contexts;
    pointee(context) = contexts.empty() ? nullptr : context_of(contexts.back());
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, plain, [&] {
    std::vector<int>& contexts = this_thread().contexts;
    const int device = context != nullptr ? device_of(context) : -1;
    if (!contexts.empty()) {
      contexts.pop_back();
    }
    if (context != nullptr) {
      contexts.push_back(device);
    }
    note_top_device();
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, plain, [&] {
    if (this_thread().contexts.empty()) {
      fail(CUDA_ERROR_INVALID_CONTEXT);  // a fair way to ask whether one is current
    }
    pointee(device) = current_device();
  });
}

CUresult cuCtxSynchronize() {
  return call(__func__, needs_context | may_wait, [&] {
    for (const auto& stream : driver().capturing) {
      if (stream->device == current_device()) {
        require_not_capturing(*stream);
      }
    }
    finish(device_at(current_device()).all_work);
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext context, unsigned flags) {
  return call(__func__, needs_context, [&] {
    require(flags == 0, "argument", "the flags must be 0");
    const int device = current_device();
    const int peer = device_of(context);
    if (peer == device) {
      refuse(CUDA_ERROR_INVALID_CONTEXT, "context", "a context is not its own peer");
    }
    if (!can_reach(device, peer)) {
      fail(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    }
    std::set<int>& enabled = device_at(device).enabled_peers;
    if (enabled.contains(peer)) {
      fail(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    }
    if (enabled.size() == most_peers) {
      fail(CUDA_ERROR_TOO_MANY_PEERS);
    }
    enabled.insert(peer);
  });
}

}  // namespace stand_in

int stand_in_current_device() {
  return stand_in::top_device;
}
