#include "call.hpp"

#include <cinttypes>
#include <cstdio>

#include "capture.hpp"

namespace stand_in {
namespace {

constexpr size_t most_violation_text = 1 << 16;
constexpr uintptr_t first_context = 0x1000;

void inject_fault(const char* function, unsigned traits) {
  Fault& fault = driver().settings.fault;
  if (fault.countdown == 0) {
    return;
  }
  const unsigned skipped = fault.include_undoing ? describes_error : describes_error | undoing;
  const bool counts = fault.function.empty() ? (traits & skipped) == 0 : fault.function == function;
  if (counts && --fault.countdown == 0) {
    if (fault.lasts) {
      fault.countdown = 1;
      run_all();  // a dead device does no more, so none of this may land later
    }
    fault.fired_in = function;
    fail(fault.result);
  }
}

void require_retained(int device) {
  if (!device_at(device).active) {
    refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context", "the primary context was released or reset");
  }
}

}  // namespace

void report(const char* rule, const std::string& detail) {
  const std::string line =
      std::string(this_thread().function) + ": [" + rule + "] " + detail + "\n";
  if (driver().violations.size() < most_violation_text) {
    driver().violations += line;
  }
  if (driver().forked) {  // a child usually leaves by _exit, which skips the report at exit
    std::fprintf(stderr, "stand-in driver: %s", line.c_str());
  }
}

void fail(CUresult result) {
  throw Failure{result};
}

void refuse(CUresult result, const char* rule, const std::string& detail) {
  report(rule, detail);
  fail(result);
}

void require(bool holds, const char* rule, const char* detail) {
  if (!holds) {
    refuse(CUDA_ERROR_INVALID_VALUE, rule, detail);
  }
}

std::string range_text(uint64_t start, uint64_t size) {
  char text[64];
  std::snprintf(text, sizeof text, "%" PRIu64 " bytes at %#" PRIx64, size, start);
  return text;
}

Device& device_at(int device) {
  if (static_cast<size_t>(device) >= driver().devices.size()) {
    refuse(CUDA_ERROR_INVALID_DEVICE, "device", "there is no device " + std::to_string(device));
  }
  return driver().devices[device];
}

int current_device() {
  const std::vector<int>& contexts = this_thread().contexts;
  if (contexts.empty()) {
    refuse(CUDA_ERROR_INVALID_CONTEXT, "context", "no context is current");
  }
  require_retained(contexts.back());
  return contexts.back();
}

int device_of(CUcontext context) {
  for (int device = 0; device < static_cast<int>(driver().devices.size()); ++device) {
    if (context == context_of(device)) {
      require_retained(device);
      return device;
    }
  }
  refuse(CUDA_ERROR_INVALID_CONTEXT, "context", "that is not a context");
}

CUcontext context_of(int device) {
  return reinterpret_cast<CUcontext>(first_context + 16 * static_cast<uintptr_t>(device));
}

void require_support(int device, CUdevice_attribute attribute) {
  if (device_at(device).settings.attributes[attribute] == 0) {
    fail(CUDA_ERROR_NOT_SUPPORTED);
  }
}

CUresult sticky_error(unsigned traits) {
  const std::vector<int>& contexts = this_thread().contexts;
  return (traits & (needs_context | unsafe)) != 0 && !contexts.empty()
             ? driver().devices[contexts.back()].settings.sticky_error
             : CUDA_SUCCESS;
}

void admit(const char* function, unsigned traits) {
  Driver& state = driver();
  if (this_thread().in_host_function) {
    refuse(CUDA_ERROR_NOT_PERMITTED, "host-function",
           std::string("a host function called ") + function);
  }
  this_thread().function = function;
  ++state.calls[function];
  state.memory_calls += (traits & counts_as_memory) != 0 ? 1 : 0;
  state.possible_waits += (traits & may_wait) != 0 ? 1 : 0;
  if (state.forked) {
    refuse(CUDA_ERROR_NOT_INITIALIZED, "fork", "called in a child forked after cuInit");
  }
  if (state.settings.shut_down) {
    refuse(CUDA_ERROR_DEINITIALIZED, "shutdown", "called after the driver shut down");
  }
  if (!state.initialised && (traits & (before_init | describes_error)) == 0) {
    refuse(CUDA_ERROR_NOT_INITIALIZED, "init", "called before cuInit succeeded");
  }
  if ((traits & needs_context) != 0) {
    current_device();
  }
  const bool manages_virtual_memory =
      (traits & (counts_as_memory | needs_context)) == counts_as_memory;
  if ((traits & unsafe) != 0 && !(manages_virtual_memory && state.has_runtime)) {
    check_unsafe_call();
  }
  if ((traits & undoing) == 0 && sticky_error(traits) != CUDA_SUCCESS) {
    fail(sticky_error(traits));
  }
  inject_fault(function, traits);
}

}  // namespace stand_in
