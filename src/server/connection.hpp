// A client's end of one connection, on which many threads make calls at once.
//
// No send blocks: what the socket has no room for waits in an outbox. The threads that wait for
// replies take turns to read, so a call wakes no other thread. A server that has been silent for a
// while is pinged, and one that leaves that unanswered is stalled: calls then fail at once, until
// anything comes from it. A thread of its own sends what is left, and releases the slots of replies
// that nobody waits for any more.
//
// The socket is open for as long as this lives, also after a failure, since the server reuses the
// client's slots once it closes. So every hold keeps its connection. Thread-safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "core/fork_guard.hpp"
#include "os/packets.hpp"
#include "server/delayed_releases.hpp"
#include "server/mapped_memory.hpp"
#include "server/protocol.hpp"

namespace tenure::server {

// The server is not there, does not answer, or refuses this client.
class ServerAway : public Error {
 public:
  using Error::Error;
};

class Connection {
 public:
  // `title` names the server in errors. A forked child never destroys one that it inherited.
  static std::shared_ptr<Connection> on(UninheritedFile socket, std::string title,
                                        std::chrono::milliseconds patience);

  // Throws `ServerAway`, `Interrupted`, or what the server did. The request's slots are given up
  // whatever comes of it, and those of the reply are the caller's to release.
  Reply call(Request& request);

  // From now on a call that has to wait throws `invalid_argument`. Releases are still sent.
  void end_calls() noexcept { has_ended_calls_ = true; }

  // For a request that gets no reply.
  void post(const Request& request) noexcept;
  void release(std::size_t block_size, std::span<const Slot> slots) noexcept;

  // They end before the socket closes.
  DelayedReleases& delayed_releases() noexcept { return *delayed_releases_; }

  // Call it after a reply. Throws `ServerAway`.
  std::shared_ptr<MappedMemory> memory();

  const std::string& title() const noexcept { return title_; }
  bool is_inherited() const noexcept { return fork_guard_.inherited(); }

  // It stays so. It is refused too, if the server ended it without a greeting that was usable.
  bool is_broken() const;
  bool is_refused() const;

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  struct Pending {
    Wait wait = Wait::nothing;
    bool is_abandoned = false;
    std::optional<Reply> reply{};
  };

  Connection(UninheritedFile socket, std::string title, std::chrono::milliseconds patience);
  ~Connection();

  // All of these need the mutex.
  Pending& start(Request& request);
  void queue_release(std::size_t block_size, std::span<const Slot> slots) noexcept;
  void send_outbox() noexcept;
  void require_server() const;
  void wait_a_moment(Lock& lock);
  void read(Lock& lock, Clock::duration longest) noexcept;
  void receive_one();
  void deliver(Reply reply);
  void note_silence(Clock::duration time);
  void fail(ErrorCode code, const char* reason) noexcept;
  bool needs_tending() const noexcept;

  void tend() noexcept;

  const ForkGuard fork_guard_{false};
  const UninheritedFile socket_;
  const std::string title_;
  const Clock::duration patience_;
  const Clock::duration tick_;

  std::atomic<bool> has_ended_calls_{false};
  mutable std::mutex mutex_;
  std::condition_variable has_read_;
  std::condition_variable has_chores_;
  std::deque<std::string> outbox_;
  std::map<std::uint64_t, Pending> pending_;
  std::uint64_t last_id_ = 0;
  Clock::time_point last_call_;
  std::vector<char> room_;
  bool has_reader_ = false;
  Clock::duration silence_{};  // spent waiting since the last message
  std::shared_ptr<MappedMemory> memory_;
  bool is_refused_ = false;
  bool is_broken_ = false;  // also by the destructor
  std::optional<ServerAway> failure_;
  std::optional<DelayedReleases> delayed_releases_{std::in_place};
  std::thread tender_;
};

}  // namespace tenure::server
