#include "plan/whole_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>

#include "base/text.hpp"
#include "base/undo.hpp"
#include "os/file.hpp"

namespace tenure::plan {
namespace {

[[noreturn]] void fail_on_file(const char* action, const std::string& path) {
  const int number = errno;
  throw system_error(number == ENOENT ? ErrorCode::not_found : ErrorCode::io,
                     std::string("cannot ") + action + " " + printable(path), number);
}

// A pipe whose reader has gone must be an error, and not the end of the process.
void write_all(const File& file, std::string_view bytes, const std::string& path) {
  sigset_t pipe;
  sigset_t before;
  ::sigemptyset(&pipe);
  ::sigaddset(&pipe, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &pipe, &before);
  const Undo unblock([&] {
    const timespec now{};
    ::sigtimedwait(&pipe, nullptr, &now);
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  });
  while (!bytes.empty()) {
    const ssize_t count = file ? ::write(file.descriptor(), bytes.data(), bytes.size()) : -1;
    if (count < 0 && (!file || errno != EINTR)) {
      fail_on_file("write", path);
    }
    bytes.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  }
}

}  // namespace

std::string read_whole_file(const std::string& path) {
  constexpr std::size_t most_bytes = std::size_t{1} << 30;
  const File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (bytes.size() <= most_bytes) {
    const ssize_t count = file ? ::read(file.descriptor(), chunk.data(), chunk.size()) : -1;
    if (count == 0) {
      return bytes;
    }
    if (count < 0 && (!file || errno != EINTR)) {
      fail_on_file("read", path);
    }
    bytes.append(chunk.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  }
  throw Error(ErrorCode::invalid_argument, printable(path) + ": a plan has at most 1 GiB");
}

void replace_whole_file(const std::string& path, std::string_view bytes) {
  struct stat old {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && (!S_ISREG(old.st_mode) || path == "/dev/stdout")) {
    write_all(File(::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC)), bytes, path);
    return;
  }
  std::error_code unresolved;
  const std::string resolved = std::filesystem::canonical(path, unresolved);  // a link stays one
  const std::string& target = unresolved ? path : resolved;
  const std::string draft = target + ".part" + std::to_string(::gettid());
  const File file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                         exists ? old.st_mode & 0777 : 0666));
  if (!file) {
    fail_on_file("write", path);
  }
  Undo remove([&] { ::unlink(draft.c_str()); });
  write_all(file, bytes, path);
  if (::fdatasync(file.descriptor()) != 0 || ::rename(draft.c_str(), target.c_str()) != 0) {
    fail_on_file("write", path);
  }
  remove.dismiss();
}

}  // namespace tenure::plan
