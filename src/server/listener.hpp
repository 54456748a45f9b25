// A server's socket, and its file. The file is never open to more users than were named, and the
// only one that this removes is a socket that nobody listens on, or its own. Not thread-safe.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "os/uninherited_file.hpp"

namespace tenure::server {

class Listener {
 public:
  // Throws `invalid_configuration` if another server listens there, or another kind of file is.
  static void require_vacant(const std::string& path);

  // The same, and `io`.
  Listener(std::string path, std::optional<gid_t> group);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  // It does not block.
  const UninheritedFile& socket() const noexcept { return socket_; }

 private:
  const std::string path_;
  const UninheritedFile socket_;
  struct stat file_ {};
};

}  // namespace tenure::server
