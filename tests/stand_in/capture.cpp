#include "capture.hpp"

#include "call.hpp"
#include "streams.hpp"

namespace stand_in {
namespace {

void require_mode(CUstreamCaptureMode mode) {
  require(mode >= CU_STREAM_CAPTURE_MODE_GLOBAL && mode <= CU_STREAM_CAPTURE_MODE_RELAXED,
          "argument", "there is no such capture mode");
}

bool forbids_unsafe_calls(const Capture& capture, const Thread& thread) {
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) {
    return false;
  }
  if (capture.thread_id == thread.id) {
    return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  }
  return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

bool follows_every_node(const Capture& capture, std::set<size_t> reached) {
  for (size_t node = capture.nodes.size(); node-- > 0;) {
    if (!reached.contains(node)) {
      return false;
    }
    reached.insert(capture.nodes[node].after.begin(), capture.nodes[node].after.end());
  }
  return true;
}

CUstreamCaptureStatus capture_status(const Stream& stream) {
  if (capture_barring(stream) != nullptr) {
    fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);  // which leaves the capture valid
  }
  const auto& capture = stream.captured.capture;
  return !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
         : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void end(Capture& capture) {
  capture.ended = true;
  std::erase_if(driver().capturing, [&](const std::shared_ptr<Stream>& stream) {
    if (stream->captured.capture.get() != &capture) {
      return false;
    }
    stream->captured = {};
    return true;
  });
}

}  // namespace

void invalidate(Capture& capture, CUresult result, const char* detail) {
  capture.invalidated = true;
  refuse(result, "capture", detail);
}

// Not a violation: whatever invalidated the capture already was one.
void require_valid(const Capture& capture) {
  if (capture.invalidated) {
    fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
}

void require_not_capturing(const Stream& stream) {
  if (stream.captured.capture) {
    invalidate(*stream.captured.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
               "not allowed on a capturing stream");
  }
}

void check_unsafe_call() {
  for (const auto& stream : driver().capturing) {
    if (forbids_unsafe_calls(*stream->captured.capture, this_thread())) {
      invalidate(*stream->captured.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 "unsafe during a capture, unless the thread's capture mode is relaxed");
    }
  }
}

Capture* capture_barring(const Stream& stream) {
  for (const auto& other : driver().capturing) {
    if (stream.legacy && other->blocking && other->device == stream.device) {
      return other->captured.capture.get();
    }
  }
  return nullptr;
}

void capture_work(Stream& stream, const Work& work) {
  auto& [capture, after] = stream.captured;
  require_valid(*capture);
  check(work);
  capture->nodes.push_back({work, stream.id, after});
  after = {capture->nodes.size() - 1};
}

void capture_wait(const std::shared_ptr<Stream>& stream, const CapturePoint& event) {
  CapturePoint& own = stream->captured;
  if (!event.capture) {
    invalidate(*own.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
               "a capturing stream waited for an event from outside the capture");
  }
  if (event.capture->ended) {
    invalidate(own.capture ? *own.capture : *event.capture, CUDA_ERROR_CAPTURED_EVENT,
               "the event was last recorded in a capture that has ended");
  }
  if (stream->legacy) {
    invalidate(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
               "the legacy stream cannot join a capture");
  }
  if (own.capture && own.capture != event.capture) {
    event.capture->invalidated = true;
    invalidate(*own.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event is of another capture");
  }
  require_valid(*event.capture);
  if (!own.capture) {
    own.capture = event.capture;
    driver().capturing.push_back(stream);
  }
  own.after.insert(event.after.begin(), event.after.end());
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call(__func__, plain, [&] { pointee(status) = capture_status(*stream_at(handle)); });
}

CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   const CUgraphEdgeData** edges, size_t* count) {
  return call(__func__, plain, [&] {
    const auto stream = stream_at(handle);
    if (dependencies != nullptr || edges != nullptr || count != nullptr) {
      refuse(CUDA_ERROR_NOT_SUPPORTED, "not-modelled", "the dependencies of a capture");
    }
    pointee(status) = capture_status(*stream);
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
      return;  // cuda.h promises the rest only of an active capture
    }
    if (id != nullptr) {
      *id = stream->captured.capture->id;
    }
    if (graph != nullptr) {
      *graph = stream->captured.capture->graph;
    }
  });
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, plain, [&] {
    const auto stream = stream_at(handle);
    require_mode(mode);
    if (stream->legacy) {
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "capture", "the legacy stream cannot capture");
    }
    if (stream->captured.capture) {
      refuse(CUDA_ERROR_ILLEGAL_STATE, "capture", "the stream is already capturing");
    }
    stream->captured.capture = std::make_shared<Capture>(Capture{.id = next_serial(),
                                                                 .graph = new_handle<CUgraph>(),
                                                                 .origin_id = stream->id,
                                                                 .thread_id = this_thread().id,
                                                                 .mode = mode});
    driver().capturing.push_back(stream);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call(__func__, undoing, [&] {
    const auto stream = stream_at(handle);
    const auto [capture, after] = stream->captured;
    pointee(graph) = nullptr;
    if (!capture) {
      refuse(CUDA_ERROR_ILLEGAL_STATE, "capture", "the stream is not capturing");
    }
    if (capture->origin_id != stream->id) {
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "it began on another stream");
    }
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread_id != this_thread().id) {
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "it began on another thread");
    }
    end(*capture);
    require_valid(*capture);
    if (!follows_every_node(*capture, after)) {
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "capture", "work on another stream is not joined");
    }
    *graph = capture->graph;
    driver().graphs[*graph] = std::move(capture->nodes);
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, undoing, [&] {
    require_mode(pointee(mode));
    std::swap(*mode, this_thread().capture_mode);
  });
}

}  // namespace stand_in
