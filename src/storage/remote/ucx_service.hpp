// The owner's side of one connection: it answers a caller's requests.
#pragma once

#include <unordered_map>

#include "storage/remote/passage.hpp"
#include "storage/remote/ucx_protocol.hpp"

namespace tenure::remote::ucx {

class Service {
 public:
  // Answers the hello with that id.
  Service(Self& self, Network& network, bool shares_memory, const Card& caller,
          std::uint64_t hello_id);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  std::uint64_t hello_id() const noexcept { return hello_id_; }
  bool over() const noexcept { return over_ || (!heard_ && Clock::now() > given_up_at_); }
  bool holds(std::uint64_t generation) const noexcept;

  bool step();
  void prepare_to_sleep(Watch& watch);

 private:
  struct Access {
    Access(Grants& grants, const Header& request);

    Direction direction;
    Grants::Pin pin;
    Passage passage;
    bool moving = false;
  };

  void handle(const Event& event);
  void begin(const Header& request);
  void answer(std::uint64_t id, const Outcome& outcome);

  Self& self_;
  bool shares_memory_;
  std::string caller_;
  std::uint64_t hello_id_;
  bool over_ = false;
  bool heard_ = false;  // until then, UCX would not notice the caller's death
  Clock::time_point given_up_at_ = Clock::now() + std::chrono::minutes(1);
  std::vector<Event> events_;
  std::unordered_map<std::uint64_t, Access> accesses_;
  std::unique_ptr<Mailbox> mailbox_;  // goes before the memory that it uses is unpinned
};

}  // namespace tenure::remote::ucx
