// What the recorder writes and the tools must know again. docs/traces.md defines the format.
#pragma once

#include <string>
#include <string_view>

#include "base/whole_file.hpp"

namespace tenure {

inline constexpr std::string_view trace_magic = "tenure-trace";

// The comment under the header is the allocator's spec, these words, and a process id.
inline constexpr std::string_view trace_process_words = " in process ";

// The tag of a block that stands for bytes of a mapped file. Its site is the file's path.
inline constexpr std::string_view mapped_file_tag = "(mapped file)";

// A comment that goes on with KEY=N tells what no record can, and earlier releases pass over it.
inline constexpr std::string_view trace_note = "# note ";

inline constexpr const char* not_a_recording = "it exists and is not a Tenure trace";

// Whether the regular file at `path` is empty or an earlier recording.
inline bool may_record_over(const std::string& path) {
  std::string start;
  const int error = try_read_file(path, trace_magic.size(), start);
  return (error == 0 && start.empty()) || start.starts_with(std::string(trace_magic) + " ");
}

}  // namespace tenure
