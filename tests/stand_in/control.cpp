#include "control.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "call.hpp"
#include "streams.hpp"

using namespace stand_in;

namespace {

// A control that is refused has recorded a violation, and returns zero.
template <class Body>
auto control(const char* function, const Body& body) {
  const Lock lock;
  this_thread().function = function;
  try {
    return body();
  } catch (const Failure&) {
    return decltype(body())();
  }
}

void require_function(const char* function) {
#define STAND_IN_NAME(name, parameters) #name,
  constexpr std::string_view names[] = {STAND_IN_FUNCTIONS(STAND_IN_NAME) "cuMemcpyBatchAsync"};
  require(function != nullptr &&
              std::find(std::begin(names), std::end(names), function) != std::end(names),
          "argument", "the driver exports no function of that name");
}

}  // namespace

const char* stand_in_take_violations() {
  return control(__func__, [] {
    driver().taken_violations = std::exchange(driver().violations, {});
    return driver().taken_violations.c_str();
  });
}

uint64_t stand_in_live(StandInResource resource) {
  return control(__func__, [&] { return count_live(resource); });
}

uint64_t stand_in_physical_bytes(int device) {
  return control(__func__, [&] { return device_at(device).physical_bytes; });
}

int stand_in_handle_types(uint64_t address) {
  return control(__func__, [&] {
    const Region* region = region_at(address);
    return region != nullptr && region->kind == Kind::mapping ? region->memory->handle_types : -1;
  });
}

uint64_t stand_in_peak_physical_bytes(int device) {
  return control(__func__, [&] { return device_at(device).peak_physical_bytes; });
}

uint64_t stand_in_calls() {
  return control(__func__, [] {
    uint64_t sum = 0;
    for (const auto& [function, count] : driver().calls) {
      sum += count;
    }
    return sum;
  });
}

uint64_t stand_in_calls_to(const char* function) {
  return control(__func__, [&] {
    require_function(function);
    const auto found = driver().calls.find(function);
    return found != driver().calls.end() ? found->second : 0;
  });
}

uint64_t stand_in_memory_calls() {
  return control(__func__, [] { return driver().memory_calls; });
}

uint64_t stand_in_possible_waits() {
  return control(__func__, [] { return driver().possible_waits; });
}

void stand_in_reset_counts() {
  control(__func__, [] {
    driver().calls.clear();
    driver().memory_calls = 0;
    driver().possible_waits = 0;
    for (Device& device : driver().devices) {
      device.peak_physical_bytes = device.physical_bytes;
    }
  });
}

void stand_in_fail_nth(uint64_t nth, int result, const char* function, int include_undoing) {
  control(__func__, [&] {
    if (function != nullptr) {
      require_function(function);
    }
    driver().settings.fault = {.countdown = nth,
                               .result = result,
                               .function = function != nullptr ? function : "",
                               .include_undoing = include_undoing != 0};
  });
}

void stand_in_keep_failing() {
  control(__func__, [] { driver().settings.fault.lasts = true; });
}

const char* stand_in_fault_fired() {
  return control(__func__, [] { return driver().settings.fault.fired_in; });
}

void stand_in_cancel_fault() {
  control(__func__, [] { driver().settings.fault.countdown = 0; });
}

void stand_in_fault_kernel(int device) {
  control(__func__, [&] {
    run_all();
    device_at(device).settings.sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
  });
}

void stand_in_hold_stream(void* handle) {
  control(__func__, [&] {
    const auto stream = stream_at(static_cast<CUstream>(handle));
    if (std::exchange(stream->queue->held, true)) {
      return;
    }
    driver().held.emplace(static_cast<CUstream>(handle), stream);
    begin_operation(*stream);
    enqueue(stream->queue, stream->position, {});  // so that even an idle stream is busy
    end_operation(*stream);
  });
}

void stand_in_release_stream(void* handle) {
  control(__func__, [&] {
    auto& held = driver().held;
    const auto key = static_cast<CUstream>(handle);
    auto found = held.lower_bound(key);  // the one that was held first
    // A default stream goes by what its handle means here, if this thread has a context.
    const bool by_meaning =
        reinterpret_cast<uintptr_t>(handle) <= legacy_handle && !this_thread().contexts.empty();
    if (by_meaning || found == held.end() || found->first != key) {
      const auto stream = stream_at(key);
      found = std::find_if(held.begin(), held.end(),
                           [&](const auto& entry) { return entry.second == stream; });
    }
    if (found != held.end()) {
      found->second->queue->held = false;
      held.erase(found);
      show_submission();
      announce_progress();
    }
  });
}

void stand_in_set_hold_timeout_ms(uint64_t milliseconds) {
  control(__func__,
          [&] { driver().settings.hold_timeout = std::chrono::milliseconds(milliseconds); });
}

void stand_in_run_all() {
  control(__func__, run_all);
}

uint64_t stand_in_pending_work(void* handle) {
  return control(__func__, [&]() -> uint64_t {
    const auto stream = stream_at(static_cast<CUstream>(handle));
    const auto& tasks = stream->queue->tasks;
    return std::count_if(tasks.begin(), tasks.end(),
                         [](const Task& task) { return task.action != nullptr; });
  });
}

void stand_in_set_total_memory(int device, uint64_t bytes) {
  control(__func__, [&] { device_at(device).settings.total_bytes = bytes; });
}

void stand_in_set_attribute(int device, int attribute, int value) {
  control(__func__, [&] { device_at(device).settings.attributes[attribute] = value; });
}

void stand_in_set_pci_bus_id(int device, const char* id) {
  control(__func__, [&] { device_at(device).settings.pci_bus_id = &pointee(id); });
}

void stand_in_set_peer_capable(int device, int peer, int capable) {
  control(__func__, [&] {
    device_at(peer);
    std::set<int>& unreachable = device_at(device).settings.unreachable_peers;
    if (capable != 0) {
      unreachable.erase(peer);
    } else if (peer != device) {
      unreachable.insert(peer);
    }
  });
}

void stand_in_refuse_pinning(unsigned flags, uint64_t above_bytes, int result) {
  control(__func__, [&] {
    driver().settings.pinning_refusals.push_back({flags, above_bytes, result});
  });
}

void stand_in_begin_shutdown() {
  control(__func__, [] { driver().settings.shut_down = true; });
}

void stand_in_reset_settings() {
  control(__func__, [] {
    restore_settings(driver());
    for (const auto& [handle, stream] : driver().held) {
      stream->queue->held = false;
    }
    driver().held.clear();
    announce_progress();
  });
}

void stand_in_finish_users(uint64_t address) {
  control(__func__, [&] {
    if (const Region* const region = region_at(address)) {
      finish(region->users);
    }
  });
}

void stand_in_attach_runtime() {
  control(__func__, [] { driver().has_runtime = true; });
}

int stand_in_report_missing(const char* function) {
  std::fprintf(stderr, "stand-in driver: %s is not modelled\n", function);
  control(function, [] { report("not-modelled", "the stand-in lacks this function"); });
  return CUDA_ERROR_NOT_SUPPORTED;
}
