// Stream capture: what it records, and what it forbids. Breaking a rule invalidates the capture.
#pragma once

#include <memory>

#include "driver.hpp"

namespace stand_in {

[[noreturn]] void invalidate(Capture& capture, CUresult result, const char* detail);
void require_valid(const Capture& capture);
void require_not_capturing(const Stream& stream);

// Refuses a "potentially unsafe" call if a capture forbids it to this thread.
void check_unsafe_call();

// For a legacy stream, a capture on a blocking stream of its context. Otherwise null.
Capture* capture_barring(const Stream& stream);

void capture_work(Stream& stream, const Work& work);

// A wait in which the stream or the event, or both, are part of a capture.
void capture_wait(const std::shared_ptr<Stream>& stream, const CapturePoint& event);

}  // namespace stand_in
