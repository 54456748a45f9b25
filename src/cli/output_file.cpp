#include "cli/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/text.hpp"
#include "tenure/error.hpp"

namespace tenure::cli {
namespace {

Error cannot_write(std::string_view option, const std::string& path, const std::string& reason) {
  return {ErrorCode::io, std::string(option) + ": cannot write " + quote(path) + ": " + reason};
}

// Closes it, and returns the number of the first error.
int write_and_close(int descriptor, std::string_view content) {
  int error = 0;
  while (!content.empty() && error == 0) {
    const ssize_t written = ::write(descriptor, content.data(), content.size());
    error = written < 0 && errno != EINTR ? errno : 0;
    content.remove_prefix(written < 0 ? 0 : static_cast<std::size_t>(written));
  }
  return ::close(descriptor) != 0 && error == 0 ? errno : error;
}

int write_in_place(const std::string& path, std::string_view content) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  return descriptor < 0 ? errno : write_and_close(descriptor, content);
}

int write_and_rename(const std::string& path, std::string_view content) {
  struct stat old {};
  const bool exists = ::lstat(path.c_str(), &old) == 0;
  const std::string draft = path + "." + std::to_string(::getpid()) + ".part";
  const int descriptor = exists && !S_ISREG(old.st_mode)
                             ? -1
                             : ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                      exists ? old.st_mode & 0777 : 0666);
  if (descriptor < 0) {
    return write_in_place(path, content);
  }
  int error = write_and_close(descriptor, content);
  if (error == 0 && ::rename(draft.c_str(), path.c_str()) != 0) {
    error = errno;
  }
  if (error != 0) {
    ::unlink(draft.c_str());
  }
  return error;
}

}  // namespace

void check_output(std::string_view option, const std::string& path, const std::string& input) {
  struct stat target {};
  struct stat source {};
  const bool exists = ::stat(path.c_str(), &target) == 0;
  const int found = input == "-" ? ::fstat(STDIN_FILENO, &source) : ::stat(input.c_str(), &source);
  if (exists && found == 0 && S_ISREG(target.st_mode) && target.st_dev == source.st_dev &&
      target.st_ino == source.st_ino) {
    throw cannot_write(option, path, "it is the input");
  }
  if (path.empty() || (exists && S_ISDIR(target.st_mode))) {
    throw cannot_write(option, path, "it is not the name of a file");
  }
  const std::string folder = std::filesystem::path(path).parent_path() / ".";
  if (::access((exists ? path : folder).c_str(), W_OK) != 0) {
    throw cannot_write(option, path, std::generic_category().message(errno));
  }
}

void write_output(std::string_view option, const std::string& path, std::string_view content) {
  if (const int error = write_and_rename(path, content); error != 0) {
    throw cannot_write(option, path, std::generic_category().message(error));
  }
}

}  // namespace tenure::cli
