#include "streams.hpp"

#include <algorithm>

#include "call.hpp"
#include "capture.hpp"

namespace stand_in {
namespace {

std::shared_ptr<Stream> new_stream(bool blocking, bool legacy) {
  return std::make_shared<Stream>(Stream{
      .id = next_serial(), .device = current_device(), .blocking = blocking, .legacy = legacy});
}

void create_stream(CUstream& handle, unsigned flags, int priority) {
  require(flags <= CU_STREAM_NON_BLOCKING, "argument", "there is no such flag");
  auto& spare = driver().spare_stream_handles;
  if (spare.empty()) {
    spare.push_back(new_handle<CUstream>());
  }
  handle = spare.back();
  spare.pop_back();
  const auto& stream = driver().streams[handle] = new_stream(flags == 0, false);
  stream->priority = std::clamp(priority, greatest_priority, 0);
}

Clock work_on(CUstream handle) {
  const auto stream = usable_stream(handle);
  require_not_capturing(*stream);
  Clock work = stream->position;
  if (stream->legacy) {
    work.merge(device_at(stream->device).blocking_work);
  }
  return work;
}

}  // namespace

std::shared_ptr<Stream> stream_at(CUstream handle) {
  const auto value = reinterpret_cast<uintptr_t>(handle);
  if (value != 0 && value != legacy_handle && value != per_thread_handle) {
    return look_up(driver().streams, handle, CUDA_ERROR_INVALID_HANDLE);
  }
  const bool legacy = value != per_thread_handle;
  const int device = current_device();
  auto& stream = legacy ? device_at(device).legacy_stream : this_thread().default_streams[device];
  if (!stream) {
    stream = new_stream(!legacy, legacy);
  }
  return stream;
}

std::shared_ptr<Stream> usable_stream(CUstream handle) {
  auto stream = stream_at(handle);
  if (Capture* const capture = capture_barring(*stream)) {
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
               "the legacy stream was used while a blocking stream captures");
  }
  return stream;
}

void begin_operation(Stream& stream) {
  const Device& device = device_at(stream.device);
  if (stream.legacy) {
    stream.position.merge(device.blocking_work);
  } else if (stream.blocking && device.legacy_stream) {
    stream.position.merge(device.legacy_stream->position);
  }
}

void end_operation(const Stream& stream) {
  Device& device = device_at(stream.device);
  device.all_work.merge(stream.position);
  if (stream.blocking) {
    device.blocking_work.merge(stream.position);
  }
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return call(__func__, needs_context, [&] { create_stream(pointee(handle), flags, 0); });
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  return call(__func__, needs_context, [&] { create_stream(pointee(handle), flags, priority); });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, plain, [&] {
    if (least != nullptr) {
      *least = 0;
    }
    if (greatest != nullptr) {
      *greatest = greatest_priority;
    }
  });
}

CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return call(__func__, needs_context, [&] { pointee(priority) = stream_at(handle)->priority; });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return call(__func__, needs_context, [&] {
    const auto stream = stream_at(handle);
    pointee(flags) = stream->blocking || stream->legacy ? 0 : CU_STREAM_NON_BLOCKING;
  });
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  return call(__func__, needs_context | undoing, [&] {
    require_not_capturing(*look_up(driver().streams, handle, CUDA_ERROR_INVALID_HANDLE));
    driver().streams.erase(handle);
    driver().spare_stream_handles.push_back(handle);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call(__func__, needs_context | unsafe | may_wait, [&] { finish(work_on(handle)); });
}

CUresult cuStreamQuery(CUstream handle) {
  return call(__func__, needs_context | unsafe, [&] {
    if (!work_on(handle).done()) {
      fail(CUDA_ERROR_NOT_READY);
    }
    show_completion();
  });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return call(__func__, plain, [&] {
    const auto stream = stream_at(handle);
    require_not_capturing(*stream);
    pointee(id) = stream->id;
  });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return call(__func__, plain, [&] { pointee(context) = context_of(stream_at(handle)->device); });
}

}  // namespace stand_in
