// Files that are read or written in one go. Each function returns 0 or an `errno`, for its caller
// to put into words. Header-only, because the library and the tools both use it.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/undo.hpp"

namespace tenure {

// Appends to `bytes`. EFBIG if that makes more than `most`.
inline int try_read_file(const std::string& path, std::size_t most, std::string& bytes) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) {
    return errno;
  }
  const Undo close([&] { ::close(descriptor); });
  std::array<char, 16384> chunk{};
  while (bytes.size() <= most) {
    const ssize_t count = ::read(descriptor, chunk.data(), chunk.size());
    if (count == 0 || (count < 0 && errno != EINTR)) {
      return count == 0 ? 0 : errno;
    }
    bytes.append(chunk.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  }
  return EFBIG;
}

namespace detail {

// A pipe whose reader has gone must be an error, and not the end of the process.
inline int write_all(int descriptor, std::string_view bytes) noexcept {
  sigset_t pipe;
  sigset_t before;
  ::sigemptyset(&pipe);
  ::sigaddset(&pipe, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &pipe, &before);
  int error = 0;
  while (!bytes.empty() && error == 0) {
    const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    error = count < 0 && errno != EINTR ? errno : 0;
    bytes.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  }
  if (const timespec now{}; error == EPIPE) {
    ::sigtimedwait(&pipe, nullptr, &now);
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

inline int write_and_close(int descriptor, std::string_view bytes) noexcept {
  int error = write_all(descriptor, bytes);
  if (error == 0 && ::fdatasync(descriptor) != 0 && errno != EINVAL && errno != EROFS) {
    error = errno;  // the other two are what pipes and devices say
  }
  return ::close(descriptor) != 0 && error == 0 ? errno : error;
}

inline int write_in_place(const std::string& path, int flags, std::string_view bytes) noexcept {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
  return descriptor < 0 ? errno : write_and_close(descriptor, bytes);
}

inline bool names_a_descriptor(std::string_view path) noexcept {
  return path == "/dev/stdout" || path == "/dev/stderr" || path.starts_with("/dev/fd/") ||
         path.starts_with("/proc/self/fd/");
}

}  // namespace detail

// A regular file is replaced at once, so a failure leaves the old one, unless its folder allows no
// second file. A link stays one. A device, a pipe or a descriptor is written to.
inline int try_replace_file(const std::string& path, std::string_view bytes) {
  struct stat old {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && (!S_ISREG(old.st_mode) || detail::names_a_descriptor(path))) {
    return detail::write_in_place(path, O_APPEND, bytes);
  }
  std::error_code problem;
  if (!exists && std::filesystem::is_symlink(path, problem)) {
    return detail::write_in_place(path, O_CREAT, bytes);
  }
  const std::string resolved = std::filesystem::canonical(path, problem);
  const std::string& target = problem ? path : resolved;
  // The time keeps it apart from what a killed process left, since a container's ids repeat.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const std::string draft = target + "." + std::to_string(now + ::gettid()) + ".part";
  const int descriptor = ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                exists ? old.st_mode & 0777 : 0666);
  if (descriptor < 0) {
    const bool not_allowed = errno == EACCES || errno == EROFS || errno == ENAMETOOLONG;
    return not_allowed ? detail::write_in_place(path, O_CREAT | O_TRUNC, bytes) : errno;
  }
  int error = detail::write_and_close(descriptor, bytes);
  if (error == 0 && ::rename(draft.c_str(), target.c_str()) != 0) {
    error = errno;
  }
  if (error != 0) {
    ::unlink(draft.c_str());
  }
  // A file that is mounted into a container cannot be renamed over, nor another user's in /tmp.
  const bool stays = error == EBUSY || error == EPERM;
  return stays ? detail::write_in_place(path, O_TRUNC, bytes) : error;
}

}  // namespace tenure
