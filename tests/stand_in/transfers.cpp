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

Work copy_on(const Stream& stream, CUdeviceptr to, CUdeviceptr from, size_t size) {
  return {.size = size,
          .to = {to, stream.device, !carries_mapping_across(to, from)},
          .from = Operand{from, stream.device, !carries_mapping_across(from, to)}};
}

void check_attributes(const CUmemcpyAttributes* attributes, const size_t* starts, size_t count,
                      size_t copies) {
  require(attributes != nullptr && starts != nullptr && count != 0 && starts[0] == 0, "argument",
          "every copy needs attributes");
  for (size_t i = 0; i < count; ++i) {
    require(starts[i] < copies && (i == 0 || starts[i] > starts[i - 1]), "argument",
            "the attributes' indices must rise, and stay below the count");
    require(attributes[i].srcAccessOrder != 0, "argument", "the source's access order is not set");
    require(attributes[i].srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, "not-modelled",
            "a source that is read out of stream order");
  }
}

CUresult copy_batch(const char* function, const CUdeviceptr* to, const CUdeviceptr* from,
                    const size_t* sizes, size_t count, const CUmemcpyAttributes* attributes,
                    const size_t* attribute_starts, size_t attribute_count, CUstream handle) {
  return call(function, needs_context, [&] {
    require(reinterpret_cast<uintptr_t>(handle) > legacy_handle, "argument",
            "a batch cannot use the legacy default stream");
    require(to != nullptr && from != nullptr && sizes != nullptr && count != 0, "argument",
            "the batch is empty");
    check_attributes(attributes, attribute_starts, attribute_count, count);
    const auto stream = usable_stream(handle);
    if (stream->captured.capture) {
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not-modelled", "a batch in a graph");
    }
    std::vector<Work> copies;
    for (size_t i = 0; i < count; ++i) {
      require(sizes[i] != 0, "argument", "a copy is empty");
      copies.push_back(copy_on(*stream, to[i], from[i], sizes[i]));
    }
    check_batch(copies);
    for (const Work& copy : copies) {
      add_work(*stream, copy);
    }
  });
}

}  // namespace

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream handle) {
  return call(__func__, needs_context, [&] {
    const auto stream = usable_stream(handle);
    add_work(*stream, copy_on(*stream, to, from, size));
  });
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                               CUmemcpyAttributes* attributes, size_t* attribute_starts,
                               size_t attribute_count, CUstream handle) {
  return copy_batch(__func__, to, from, sizes, count, attributes, attribute_starts, attribute_count,
                    handle);
}

// That of CUDA 12.8. It is not in the list of functions, since cuda.h gives its name to the other.
extern "C" __attribute__((visibility("default"))) CUresult cuMemcpyBatchAsync(
    CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count, CUmemcpyAttributes* attributes,
    size_t* attribute_starts, size_t attribute_count, size_t* failed_index, CUstream handle) {
  *failed_index = SIZE_MAX;
  return copy_batch(__func__, to, from, sizes, count, attributes, attribute_starts, attribute_count,
                    handle);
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
