// The transfers to one peer under NIXL, under one version of its metadata.
//
// NIXL cannot cancel a transfer, so a link has an agent of its own, which it can destroy. But
// without RDMA, the peer's UCX can abort its process when a connection closes in the middle of a
// transfer. So there the bytes are staged, and a late transfer is left to run out on its copy.
#pragma once

#include <list>

#include "storage/remote/nixl_agent.hpp"
#include "storage/remote/nixl_protocol.hpp"

namespace tenure::remote::nixl {

class Link {
 public:
  Link(const Api& api, const Self& self, std::string_view metadata);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { destroy_agent(); }

  const std::string& peer() const noexcept { return peer_; }
  bool alive() const noexcept { return agent_.has_value(); }
  bool busy() const noexcept { return !requests_.empty() || !unasked_.empty(); }
  bool awaited() const noexcept;

  void start(std::shared_ptr<Job> job);
  bool step();
  void fail_all(const Fault& fault);

 private:
  // What the first job of `unasked_` has asked the owner.
  struct Question {
    std::uint64_t id = 0;
    Clock::time_point ask_again_at{};  // since another's verdict may have taken the slot
  };

  bool post(std::shared_ptr<Job> job);
  bool step_requests();
  bool step_questions();
  void ask();
  void take(Verdict verdict);
  void send_end(std::uint64_t id) noexcept;
  void end(std::list<Request>::iterator request, Outcome outcome);
  void destroy_agent() noexcept;

  bool stages_;
  std::optional<Trailer> trailer_;  // if the peer is a Tenure
  std::list<std::shared_ptr<Job>> unasked_;
  std::optional<Question> question_;
  std::uint64_t last_id_ = random_identity();
  std::string slot_ = std::string(Verdict::size, '\0');
  std::shared_future<Outcome> slot_read_;  // valid while one of the requests reads `slot_`
  std::list<Request> requests_;
  std::optional<Agent> agent_;
  std::string peer_;
};

}  // namespace tenure::remote::nixl
