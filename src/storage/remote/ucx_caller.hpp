// The side that starts transfers, for one peer. It cuts jobs into chunks, and keeps a bounded
// number of those in flight.
//
// It connects when it has work. The only way to end a chunk early is to drop the connection, so the
// other jobs then start again on a new one.
#pragma once

#include <list>
#include <unordered_map>

#include "storage/remote/passage.hpp"
#include "storage/remote/ucx_protocol.hpp"

namespace tenure::remote::ucx {

class Caller {
 public:
  // `own` and `hellos`, which numbers the connections of all the agent's callers, outlive it.
  Caller(Network& network, bool shares_memory, const Card& own, Card peer, std::uint64_t& hellos);
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() { disconnect(); }

  const Card& peer() const noexcept { return peer_; }
  bool has_answered() const noexcept { return has_answered_; }  // ever
  bool idle() const noexcept { return runs_.empty(); }

  void start(std::shared_ptr<Job> job);
  void fail_all(const Fault& fault);
  void review_deadlines() noexcept { next_deadline_ = {}; }
  void reset() noexcept;

  bool step();
  void prepare_to_sleep(Watch& watch);

 private:
  static constexpr std::chrono::milliseconds first_hello_patience{500};

  struct Run {
    std::shared_ptr<Job> job;
    std::size_t leg = 0;  // with `offset`, what has not been asked for yet
    std::size_t offset = 0;
    std::size_t in_flight = 0;
    bool closing = false;  // its notification or ping was sent
    int losses = 0;
    Outcome outcome{};
  };

  using Runs = std::list<Run>;

  struct Chunk {
    Runs::iterator run;
    Passage passage;
    bool moving = false;
    bool moved = false;
    bool answered = false;
    bool refused = false;
  };

  using Chunks = std::unordered_map<std::uint64_t, Chunk>;

  void connect();
  void disconnect() noexcept;
  void recover(const std::string& reason, bool is_loss = true);
  void expire();
  void ask();
  void ask(Runs::iterator run, Header request, const Region& local, std::string_view text = {});
  void handle(const Event& event);
  void advance(Chunks::iterator position, const Event& event);
  void retire(Chunks::iterator position);
  void end(Runs::iterator run);

  Network& network_;
  const bool shares_memory_;
  const Card& own_;
  const Card peer_;
  std::uint64_t& hellos_;
  std::uint64_t hello_id_ = 0;
  std::uint64_t last_chunk_ = 0;
  bool welcomed_ = false;
  bool has_answered_ = false;
  Clock::time_point hello_again_at_;
  std::chrono::milliseconds hello_patience_ = first_hello_patience;
  Clock::time_point next_deadline_ = Clock::time_point::max();  // or earlier
  Runs runs_;
  Chunks chunks_;
  std::size_t bytes_in_flight_ = 0;
  std::vector<Event> events_;
  std::unique_ptr<Mailbox> mailbox_;
};

}  // namespace tenure::remote::ucx
