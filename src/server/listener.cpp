#include "server/listener.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <thread>

#include "base/text.hpp"
#include "base/undo.hpp"
#include "os/packets.hpp"

namespace tenure::server {
namespace {

// Keeps two servers that start together from each taking the other's new socket for a stale one.
// Any user can hold this lock, so it is given up on after a second.
UninheritedFile lock_folder_of(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path() / ".";
  UninheritedFile file(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (int tries = 100;
       tries != 0 && ::flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       --tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return file;
}

// Whether the path has a socket that nobody listens on. Throws if it has anything else.
bool has_stale_socket(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) {
    return false;
  }
  if (!S_ISSOCK(status.st_mode)) {
    throw Error(ErrorCode::invalid_configuration,
                quote(path) + " exists and is not a socket; name another path");
  }
  const int error =
      attach_socket(::connect, open_unix_socket(SOCK_SEQPACKET | SOCK_NONBLOCK), path);
  if (error == 0 || error == EAGAIN || error == EPROTOTYPE) {
    throw Error(ErrorCode::invalid_configuration,
                "the socket " + quote(path) + " is in use: another server already listens on it");
  }
  if (error != ECONNREFUSED && error != ENOENT) {
    throw system_error(ErrorCode::io, "cannot use the socket " + quote(path), error);
  }
  return true;
}

}  // namespace

void Listener::require_vacant(const std::string& path) {
  has_stale_socket(path);
}

Listener::Listener(std::string path, std::optional<gid_t> group)
    : path_(std::move(path)), socket_(open_unix_socket(SOCK_SEQPACKET | SOCK_NONBLOCK)) {
  const auto require = [&](bool succeeded, const std::string& action) {
    if (const int error = errno; !succeeded) {
      throw system_error(ErrorCode::io, "cannot " + action + " the socket " + quote(path_), error);
    }
  };
  const UninheritedFile lock = lock_folder_of(path_);
  require(!has_stale_socket(path_) || ::unlink(path_.c_str()) == 0 || errno == ENOENT, "replace");
  // `bind` gives the file this mode, so it is never open to others.
  require(::fchmod(socket_.descriptor(), S_IRUSR | S_IWUSR) == 0, "protect");
  if (const int error = attach_socket(::bind, socket_, path_)) {
    throw system_error(ErrorCode::io, "cannot create the socket " + quote(path_), error);
  }
  Undo remove([&] { ::unlink(path_.c_str()); });
  require(::listen(socket_.descriptor(), SOMAXCONN) == 0, "listen on");
  require(!group || (::lchown(path_.c_str(), -1, *group) == 0 &&
                     ::chmod(path_.c_str(), S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP) == 0),
          "give the group");
  require(::lstat(path_.c_str(), &file_) == 0, "find");
  remove.dismiss();
}

Listener::~Listener() {
  struct stat now {};
  if (::lstat(path_.c_str(), &now) == 0 && now.st_dev == file_.st_dev &&
      now.st_ino == file_.st_ino) {
    ::unlink(path_.c_str());
  }
}

}  // namespace tenure::server
