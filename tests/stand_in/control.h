// What a test can ask of the stand-in CUDA driver, beside the driver's own interface.
//
// Plain C, so that it can be linked to, found by dlsym or called through ctypes. Every function
// is thread-safe, needs neither cuInit nor a current context, and is not counted as a call.
// Streams are CUstream handles; the default streams mean those of the caller's current context.
// Naming a device or stream that does not exist is a violation.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

// Violations. Those that nobody has taken fail the process when it exits, as leaks do.

// Returns and clears them, one to a line as "function: [rule] detail"; "" if there are none.
// The text lasts until the next call of this function.
const char* stand_in_take_violations(void);

// Resources.

enum StandInResource {
  STAND_IN_DEVICE_ALLOCATIONS,   // cuMemAlloc
  STAND_IN_MANAGED_ALLOCATIONS,  // cuMemAllocManaged
  STAND_IN_HOST_ALLOCATIONS,     // cuMemHostAlloc
  STAND_IN_REGISTRATIONS,        // cuMemHostRegister
  STAND_IN_RESERVATIONS,
  STAND_IN_HANDLES,  // created and not released
  STAND_IN_MAPPINGS,
  STAND_IN_STREAMS,  // created and not destroyed; default streams are not counted
  STAND_IN_EVENTS,
  STAND_IN_GRAPHS,         // graphs and their instances
  STAND_IN_ALL_RESOURCES,  // the sum of the above, each of which is a leak at exit
  STAND_IN_CONTEXT_RETAINS,
  STAND_IN_RESERVED_ADDRESS_BYTES
};

uint64_t stand_in_live(enum StandInResource resource);

// Bytes of cuMemAlloc and cuMemCreate. A released handle counts until it is unmapped everywhere.
uint64_t stand_in_physical_bytes(int device);
uint64_t stand_in_peak_physical_bytes(int device);

// Calls, failed ones included. Functions go by their exported names, such as "cuMemAlloc_v2".

uint64_t stand_in_calls(void);
uint64_t stand_in_calls_to(const char* function);

// Calls that reserve, create, map, grant access to, allocate or register memory, or undo that.
uint64_t stand_in_memory_calls(void);

// Calls in which a real driver may block the host until the device has caught up: synchronising,
// a synchronous copy, freeing or unregistering memory, and the mapping changes cuMemMap, cuMemUnmap
// and cuMemSetAccess. A path on which this count stays the same cannot stall.
uint64_t stand_in_possible_waits(void);

// The requestedHandleTypes of the handle that is mapped at the address, or -1 if none is.
int stand_in_handle_types(uint64_t address);

// Zeroes the counts of calls, and lowers the peaks to what is in use now.
void stand_in_reset_counts(void);

// Faults.

// Makes the nth call from now (1 is the next) return `result` and do nothing else. If `function`
// is not null, only calls to it count. Otherwise calls that only give something back or restore
// state (free, release, unmap, destroy, unregister, pop, capture-mode exchange) count only if
// `include_undoing` is set. cuGetErrorName and cuGetErrorString never fail unless named.
void stand_in_fail_nth(uint64_t nth, int result, const char* function, int include_undoing);

// Makes the armed fault last: once it fires, every call that counts fails.
void stand_in_keep_failing(void);

// The function that the last stand_in_fail_nth failed, or null if it has not fired.
const char* stand_in_fault_fired(void);

// Disarms the fault. stand_in_fault_fired keeps its answer.
void stand_in_cancel_fault(void);

// Acts as if a kernel had faulted after the work so far. Every call that works in the device's
// context then returns CUDA_ERROR_ILLEGAL_ADDRESS. Those that give something back still do so.
void stand_in_fault_kernel(int device);

// Streams. Work runs only when something synchronises with it, or on stand_in_run_all.

// Nothing on a held stream runs, nor anything that waits for it. Synchronising with such work
// blocks until another thread releases the stream. After the timeout that is a violation, and
// the call returns CUDA_ERROR_LAUNCH_TIMEOUT.
void stand_in_hold_stream(void* stream);

// Also takes the handle of a stream that was destroyed while held, ahead of a new stream that
// has the same handle. Runs nothing by itself.
void stand_in_release_stream(void* stream);
void stand_in_set_hold_timeout_ms(uint64_t milliseconds);  // 10,000 by default

// Runs all that is not held up. Queries then see it as done, and it is ordered before later work.
void stand_in_run_all(void);

// Copies, fills, kernels, host functions and graph launches that have yet to run on the stream.
uint64_t stand_in_pending_work(void* stream);

// Settings. By default there are 2 devices of 80 GiB, each the other's peer. The environment can
// change that: STAND_IN_DEVICES is their number, and STAND_IN_MEMORY the bytes of each.
// With STAND_IN_REPORT=path, the process writes this there when it exits:
//   {"memory_calls": 12, "peak_physical_bytes": [2097152, 0]}

void stand_in_set_total_memory(int device, uint64_t bytes);
void stand_in_set_attribute(int device, int attribute, int value);  // a CUdevice_attribute
void stand_in_set_pci_bus_id(int device, const char* id);
void stand_in_set_peer_capable(int device, int peer, int capable);  // in that direction only

// Makes cuMemHostAlloc and cuMemHostRegister return `result` for more than `above_bytes` with any
// of `flags`, or with whatever flags if `flags` is 0. That is not a violation.
void stand_in_refuse_pinning(unsigned flags, uint64_t above_bytes, int result);

// Acts as a driver whose exit handlers have run: each call returns CUDA_ERROR_DEINITIALIZED and
// is a violation, and leaks are not reported.
void stand_in_begin_shutdown(void);

// Restores the settings, cancels the fault and forgets that it fired, releases held streams and
// ends shutdown. Resources, counts and violations stay.
void stand_in_reset_settings(void);

// For the stand-in runtime, which does what the driver's public interface cannot.

// The device of the thread's current context, or -1. It takes no lock.
int stand_in_current_device(void);

// Runs the work that uses the allocation at the address, if there is one, and what that waits for.
void stand_in_finish_users(uint64_t address);

// Lifts two rules that the runtime's clients break on real GPUs too. Leaks are not reported, since
// NVIDIA's runtime destroys its contexts at exit. Any capture mode allows the calls of virtual
// memory management, which PyTorch's expandable segments make in the strictest.
void stand_in_attach_runtime(void);

// Prints and records a call to a function that the stand-in lacks, and returns the code for
// "not supported".
int stand_in_report_missing(const char* function);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
