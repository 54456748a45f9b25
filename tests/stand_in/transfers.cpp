// The calls that put work on a stream, and which of them wait for it.
#include "call.hpp"
#include "capture.hpp"
#include "streams.hpp"

namespace stand_in {
namespace {

bool is_on_host(uint64_t address) {
  const Region* const region = region_at(address);
  return !is_device_address(address) && (region == nullptr || region->kind != Kind::managed);
}

// A copy from host to host is synchronous, and so is one into pageable memory.
bool is_synchronous(const Work& work) {
  return work.from && work.size > 0 && is_on_host(work.to.address) &&
         (is_on_host(work.from->address) || region_at(work.to.address) == nullptr);
}

// With no peer access, only cuMemcpyPeerAsync can carry mapped memory to another device.
bool carries_mapping_across(uint64_t address, uint64_t other_address) {
  const Region* const region = region_at(address);
  const Region* const other = region_at(other_address);
  return region != nullptr && other != nullptr && region->kind == Kind::mapping &&
         is_device_address(other_address) && region->memory->device != other->memory->device;
}

void add_work(Stream& stream, const Work& work) {
  if (stream.captured.capture) {
    capture_work(stream, work);
    return;
  }
  const bool synchronous = is_synchronous(work);
  begin_operation(stream);
  submit(work, stream.queue, stream.position, true);
  end_operation(stream);
  if (synchronous) {
    ++driver().possible_waits;
    finish(stream.position);
  }
}

}  // namespace

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream handle) {
  return call(__func__, needs_context, [&] {
    const auto stream = usable_stream(handle);
    add_work(*stream, {.size = size,
                       .to = {to, stream->device, !carries_mapping_across(to, from)},
                       .from = Operand{from, stream->device, !carries_mapping_across(from, to)}});
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream handle) {
  return call(__func__, needs_context, [&] {
    require(size == 0 || (!is_on_host(to) && !is_on_host(from)), "bounds",
            "both sides must be device memory");
    add_work(*usable_stream(handle), {.size = size,
                                      .to = {to, device_of(to_context)},
                                      .from = Operand{from, device_of(from_context)}});
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream handle) {
  return call(__func__, needs_context, [&] {
    const auto stream = usable_stream(handle);
    add_work(*stream, {.size = size, .to = {to, stream->device}, .fill = value});
  });
}

// A kernel is work that touches nothing. Its function is never looked at, so any handle will do.
CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream handle, void**, void**) {
  return call(__func__, needs_context, [&] {
    require(function != nullptr, "argument", "the function is null");
    const auto stream = usable_stream(handle);
    if (stream->device != current_device()) {
      refuse(CUDA_ERROR_INVALID_HANDLE, "context", "the stream is of another context");
    }
    add_work(*stream, {});
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  return call(__func__, needs_context, [&] {
    require(function != nullptr, "argument", "the function is null");
    add_work(*usable_stream(handle), {.function = function, .argument = argument});
  });
}

}  // namespace stand_in
