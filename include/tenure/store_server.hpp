// A block store that other processes of the machine use as their own, and the way to use one.
// docs/server.md is the manual.
//
// The server owns the tiers. Its first tier in memory is shared memory that each client maps, so a
// block's bytes are copied once and never cross the socket. Whatever a client holds ends with its
// connection. While the server is away its clients miss, and they reconnect when it is back.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/tiers.hpp"

namespace tenure {

namespace server {
class Server;
}

struct ServerOptions {
  std::string socket;

  // A group, by name or number, whose members may connect too. They can then read and change every
  // block. By default only the server's own user may.
  std::string group{};

  // With a device, a client's leases and drafts are in memory that is `pinned` near it, and honour
  // their streams. Without one they are in `shm`. The server itself never uses a device.
  std::optional<int> pin_for{};

  // The longest that the drafts of a closed connection wait for its process to exit, since a
  // device may go on writing them until then.
  std::chrono::milliseconds exit_grace{10'000};

  // Gets a line for each client that comes, goes or is refused. It is called on the server's
  // threads, several at once, and must not throw.
  std::function<void(std::string_view line)> log{};
};

// It serves from its construction on, with threads of its own. Thread-safe.
class TENURE_API StoreServer {
 public:
  // Shared memory takes the place of the first tier in memory, and block sizes come from the
  // clients. Throws `invalid_configuration` if another server listens on the socket, or if another
  // kind of file has its path.
  StoreServer(const std::vector<Tier>& tiers, const StoreOptions& store,
              const ServerOptions& options);
  StoreServer(const StoreServer&) = delete;
  StoreServer& operator=(const StoreServer&) = delete;

  // As `close`, but what could not be saved is written to standard error.
  ~StoreServer();

  // Removes the socket, ends every connection, and then closes the tiers as `BlockStore` does.
  void close();

  // How long it has been without a client; zero while it has one.
  std::chrono::nanoseconds idle_time() const;

 private:
  std::shared_ptr<server::Server> server_;
};

struct ClientOptions {
  std::string socket;

  // The user that the server runs as, by name or number, if that is neither this process's nor
  // root.
  std::string user{};

  // Whether opening throws `transport` if no server answers. Otherwise the client misses until one
  // does, and its statistics say why.
  bool required = false;
};

// A store with only this tier is a client of the server, and of its options only `block_size` and
// `stall` count. After other tiers, the server is a shared one. Opening it throws
// `invalid_configuration` if the path has another kind of file, or a socket that is another user's.
TENURE_API Tier server_tier(const ClientOptions& client);

}  // namespace tenure
