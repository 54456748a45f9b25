// An event is a copy of a stream's position, so one recorded on an idle stream is complete at once.
#include "call.hpp"
#include "capture.hpp"
#include "streams.hpp"

namespace stand_in {
namespace {

Event& event_at(CUevent handle) {
  return look_up(driver().events, handle, CUDA_ERROR_INVALID_HANDLE);
}

const Clock& work_before(CUevent handle) {
  const Event& event = event_at(handle);
  if (event.captured.capture) {
    invalidate(*event.captured.capture, CUDA_ERROR_CAPTURED_EVENT,
               "the event was last recorded in a capture");
  }
  return event.position;
}

}  // namespace

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return call(__func__, needs_context, [&] {
    CUevent& result = pointee(handle);
    require(flags < 2 * CU_EVENT_INTERPROCESS, "argument", "there is no such flag");
    require((flags & CU_EVENT_INTERPROCESS) == 0 || (flags & CU_EVENT_DISABLE_TIMING) != 0,
            "argument", "an interprocess event cannot be timed");
    result = new_handle<CUevent>();
    driver().events[result] = {.device = current_device(),
                               .interprocess = (flags & CU_EVENT_INTERPROCESS) != 0};
  });
}

CUresult cuEventDestroy_v2(CUevent handle) {
  return call(__func__, needs_context | undoing, [&] {
    event_at(handle);
    driver().events.erase(handle);
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return call(__func__, needs_context, [&] {
    Event& event = event_at(handle);
    const auto stream = usable_stream(stream_handle);
    if (event.device != stream->device) {
      refuse(CUDA_ERROR_INVALID_HANDLE, "event-context", "the stream is of another context");
    }
    if (stream->captured.capture) {
      require_valid(*stream->captured.capture);
    } else {
      begin_operation(*stream);
      end_operation(*stream);
    }
    event.position = stream->position;
    event.captured = stream->captured;
    show_submission();
    if (event.shared) {
      finish(event.position);
    }
  });
}

CUresult cuEventQuery(CUevent handle) {
  return call(__func__, unsafe, [&] {
    if (!work_before(handle).done()) {
      fail(CUDA_ERROR_NOT_READY);
    }
    show_completion();
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return call(__func__, needs_context | unsafe | may_wait, [&] { finish(work_before(handle)); });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
  return call(__func__, needs_context, [&] {
    const Event& event = event_at(handle);
    const auto stream = usable_stream(stream_handle);
    if (flags != 0) {
      refuse(CUDA_ERROR_INVALID_VALUE, "not-modelled", "flags, such as that for external events");
    }
    if (event.captured.capture || stream->captured.capture) {
      capture_wait(stream, event.captured);
      return;
    }
    begin_operation(*stream);
    stream->position.merge(event.position);
    end_operation(*stream);
  });
}

}  // namespace stand_in
