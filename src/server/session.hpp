// The server's end of one connection, with the threads that serve it.
//
// The threads take turns to read. The reader applies a release at once, so that every later call
// sees it; for any other call it leaves the reading to the next thread, and answers. So a call that
// waits holds up no other, and a client that stops reading holds up only its own threads.
//
// The holds end once the client has closed its end, or its process has gone, and never before: it
// may be using their bytes. Thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "os/packets.hpp"
#include "server/read_turns.hpp"
#include "server/responder.hpp"

namespace tenure::server {

class Session {
 public:
  // `on_end` is called on its last thread, once `has_ended` is true.
  Session(UninheritedFile socket, const ucred& peer, Service& service,
          std::function<void()> on_end);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  bool has_ended() const noexcept { return has_ended_; }

  // For a server that closes: they end the calls, and leave the holds to the destructor.
  void stop() noexcept;
  void join() noexcept;

 private:
  void run() noexcept;
  void greet();
  void serve() noexcept;
  std::optional<Request> next_call();
  std::optional<Request> receive(bool may_get_more);
  void send(const Request& request, Reply reply);
  void note_busy_thread() noexcept;
  void hang_up() noexcept;
  void end_holds();

  Service& service_;
  const UninheritedFile socket_;
  const UninheritedFile process_;  // a pidfd; none if the client is in another PID namespace
  const ReadTurns turns_;
  const std::string name_;
  const std::function<void()> on_end_;
  Responder responder_;

  std::atomic<bool> is_hung_up_{false};
  std::atomic<bool> is_stopped_{false};
  std::atomic<bool> has_ended_{false};
  std::atomic<std::size_t> idle_threads_{1};

  std::mutex reading_;  // guards the next two
  std::vector<char> room_;
  std::vector<std::thread> more_threads_;

  std::thread first_thread_;
};

// Tells a client why it is not served. The caller then closes the socket.
void refuse_client(const UninheritedFile& socket, const Error& reason);

}  // namespace tenure::server
