// Finding a stream by its handle, and the order that the legacy default stream adds.
#pragma once

#include <memory>

#include "driver.hpp"

namespace stand_in {

std::shared_ptr<Stream> stream_at(CUstream handle);

// The same, for a call that uses the stream: the legacy stream may be barred by a capture.
std::shared_ptr<Stream> usable_stream(CUstream handle);

// Whatever is added to a stream comes between these two.
void begin_operation(Stream& stream);
void end_operation(const Stream& stream);

}  // namespace stand_in
