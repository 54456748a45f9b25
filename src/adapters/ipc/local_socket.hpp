// Requests between the processes of one user, whose replies carry file descriptors.
//
// `pidfd_getfd` would need no server, but Yama and Docker's default seccomp profile refuse it. The
// socket is a file in /dev/shm, where PyTorch keeps the reference counts of shared tensors, so it
// reaches as far as they do. An abstract one would not cross network namespaces.
//
// A request is one datagram that brings its own socket for the reply. So the server holds no
// connections and never waits for a client, and a client sees at once that the server has died.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/packets.hpp"

namespace tenure::adapters {

struct LocalMessage {
  static constexpr std::size_t max_bytes = 2048;
  static constexpr std::size_t max_files = max_packet_files;

  std::string bytes;  // never empty
  std::vector<UninheritedFile> files{};
};

struct LocalRequest {
  std::string bytes;
  UninheritedFile client;

  // It does not wait, and does nothing if the client has gone.
  void reply(const LocalMessage& message) const;
};

// One thread calls `next`, and any may call the rest.
class LocalServer {
 public:
  // It also removes the sockets that killed servers have left. Throws `io`.
  LocalServer();
  ~LocalServer() { stop(); }

  // Random, so that no later process takes it over.
  std::uint64_t id() const noexcept { return id_; }

  // Waits for a request from this user or root. Returns nothing after `stop`.
  std::optional<LocalRequest> next();
  void stop() noexcept;

 private:
  const std::uint64_t id_;
  const std::string path_;
  const UninheritedFile socket_;
  std::atomic<bool> stopped_{false};
};

std::string local_server_path(std::uint64_t server);

// Throws `transport` if the server has gone, is another user's, or does not reply in time.
LocalMessage ask_local_server(std::uint64_t server, std::string_view request,
                              std::chrono::milliseconds timeout = std::chrono::minutes(1));

}  // namespace tenure::adapters
