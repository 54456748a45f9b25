// A client's way to its server: the connection of the moment, which is made again when it is needed
// and the last has broken. Trying that costs a few system calls, and never waits. Thread-safe.
#pragma once

#include "server/connection.hpp"
#include "tenure/store_server.hpp"

namespace tenure::server {

struct Answer {
  Reply reply;
  std::shared_ptr<Connection> connection;  // on which its slots are held
};

class Link {
 public:
  // Throws as `ClientOptions` and `server_tier` say.
  Link(const ClientOptions& options, std::chrono::milliseconds stall);

  // Throws as `Connection::call` does, and as `require_open`.
  Answer call(Request request);

  // The same, but nothing if the server is away.
  std::optional<Answer> try_call(Request request);

  // Throws `invalid_argument` after `close`, and `not_accessible` in a forked child.
  void require_open() const;

  // Ends the calls that wait. The connection lasts until its holds have ended.
  void close() noexcept;

  // How often the server was away, and why it was last.
  TierStats failures() const;

  const std::string& path() const noexcept { return path_; }
  const std::string& title() const noexcept { return title_; }

 private:
  using Clock = std::chrono::steady_clock;

  UninheritedFile connect() const;
  std::shared_ptr<Connection> connection();

  const ForkGuard fork_guard_{false};
  const std::string path_;
  const std::string title_;
  const std::optional<uid_t> user_;
  const std::chrono::milliseconds patience_;

  std::atomic<bool> is_closed_{false};
  mutable std::mutex mutex_;
  std::shared_ptr<Connection> connection_;
  Clock::time_point connected_at_;
  TierStats failures_{.name = "server"};
};

}  // namespace tenure::server
