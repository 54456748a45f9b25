// The side that peers reach under NIXL.
//
// NIXL checks nothing on the owner's side, and the only way to end an access is to destroy the
// agent that it goes through. So there are two agents of one name. Other Tenures use one, and ask
// before each transfer, so that taking memory back only waits for those under way. NIXL's own
// agents cannot ask: they use the other, which is destroyed when memory that it published goes.
#pragma once

#include <list>
#include <map>

#include "storage/remote/nixl_agent.hpp"
#include "storage/remote/nixl_protocol.hpp"

namespace tenure::remote::nixl {

class Owner {
 public:
  Owner(const Api& api, Self& self);

  std::uint64_t identity() const noexcept { return identity_; }

  // As those of `Engine`.
  void expose(std::uint64_t generation, const Region& region);
  void withdraw(std::uint64_t generation) noexcept;
  std::string metadata();
  bool step();

  // Whether a peer has asked so recently that it is likely to ask again.
  bool in_demand() const noexcept;

 private:
  struct Exposed {
    Span span;
    std::uint64_t edition = 0;  // the first that has it
    bool published = false;     // by the present `for_nixl_`
  };

  std::unique_ptr<Agent> make_agent() const;
  const Agent& for_tenures();
  const Agent& for_nixl();
  bool take_notifications();
  bool take_messages();
  void answer(const Message& ask);
  std::list<Grants::Pin> pin(const Message& ask) const;
  std::uint64_t generation_at(const Message::Range& range, std::uint64_t edition) const;

  const Api& api_;
  Self& self_;
  const std::uint64_t identity_ = random_identity();
  std::uint64_t edition_ = 0;
  std::map<std::uint64_t, Exposed> exposed_;
  std::map<std::uint64_t, std::list<Grants::Pin>> pins_;  // by the id of the ask
  std::string verdicts_ = std::string(Verdict::slots * Verdict::size, '\0');
  Clock::time_point asked_at_;
  std::unique_ptr<Agent> for_tenures_;
  std::unique_ptr<Agent> for_nixl_;
};

}  // namespace tenure::remote::nixl
