// Opening a file that the caller named, with errors that name it too.
#pragma once

#include <cstdint>
#include <string>

#include "os/file.hpp"

namespace tenure {

// Quoted like any outside text, but never cut short, since a path's end tells the most.
std::string quote_path(const std::string& path);

// Throws `invalid_argument` if a NUL would make the kernel see another path.
const char* checked_path(const std::string& path);

// Its code is `not_found` or `io`.
Error path_error(const char* action, const std::string& path, int error_number);

// `openat`, closed on exec and retried after signals. After a failure `errno` says why.
File open_at(int directory, const char* path, int flags, unsigned mode = 0) noexcept;

struct FileStatus {
  std::uint64_t size = 0;
  std::uint64_t allocated = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
};

// Throws `invalid_argument` unless the file is a regular one.
FileStatus status_of(const File& file, const std::string& path);

}  // namespace tenure
