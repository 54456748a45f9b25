// Reads traces that a test writes out, and makes their parts easy to compare.
#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include <gmock/gmock.h>

#include "trace/read.hpp"

namespace tenure::test {

inline trace::Trace read(const std::string& bytes) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  EXPECT_EQ(std::fwrite(bytes.data(), 1, bytes.size(), file.get()), bytes.size());
  EXPECT_EQ(std::fflush(file.get()), 0);
  return trace::read_trace("/dev/fd/" + std::to_string(::fileno(file.get())));
}

// "file:line:function" of each frame, the innermost first.
inline std::string stack_text(const trace::Trace& trace, trace::Origin origin) {
  std::string text;
  for (const std::uint32_t index : trace.stacks.at(origin.stack)) {
    const trace::Frame& frame = trace.frames.at(index);
    text += (text.empty() ? "" : " < ") + frame.file + ":" + std::to_string(frame.line) + ":" +
            frame.function;
  }
  return text;
}

// "+0 +1 -0": blocks as they are allocated, freed and used (*).
inline std::string event_text(const trace::Trace& trace) {
  std::string text;
  for (const trace::Event& event : trace.events) {
    text += std::string(text.empty() ? "" : " ") + "+-*"[static_cast<int>(event.action)] +
            std::to_string(event.block);
  }
  return text;
}

inline auto has_caveat(const char* words) {
  return testing::Field(&trace::Trace::caveats, testing::Contains(testing::HasSubstr(words)));
}

}  // namespace tenure::test
