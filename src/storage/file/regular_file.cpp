#include "storage/file/regular_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/text.hpp"

namespace tenure {

std::string quote_path(const std::string& path) {
  return "'" + printable(path) + "'";
}

const char* checked_path(const std::string& path) {
  if (path.find('\0') != std::string::npos) {
    throw Error(ErrorCode::invalid_argument, "the path " + quote_path(path) + " holds a NUL");
  }
  return path.c_str();
}

Error path_error(const char* action, const std::string& path, int error_number) {
  const bool missing = error_number == ENOENT || error_number == ENOTDIR;
  return system_error(missing ? ErrorCode::not_found : ErrorCode::io,
                      std::string("cannot ") + action + " " + quote_path(path), error_number);
}

File open_at(int directory, const char* path, int flags, unsigned mode) noexcept {
  for (;;) {
    const int descriptor = ::openat(directory, path, flags | O_CLOEXEC | O_NOCTTY, mode);
    if (descriptor >= 0 || errno != EINTR) {
      return File(descriptor);
    }
  }
}

FileStatus status_of(const File& file, const std::string& path) {
  struct stat status {};
  if (::fstat(file.descriptor(), &status) != 0) {
    throw path_error("examine", path, errno);
  }
  if (!S_ISREG(status.st_mode)) {
    throw Error(ErrorCode::invalid_argument, quote_path(path) + " is not a regular file");
  }
  return {.size = static_cast<std::uint64_t>(status.st_size),
          .allocated = static_cast<std::uint64_t>(status.st_blocks) * 512,
          .device = status.st_dev,
          .inode = status.st_ino};
}

}  // namespace tenure
