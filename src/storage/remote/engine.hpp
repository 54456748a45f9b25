// What an agent needs from UCX or NIXL. An engine is made, used and destroyed on the agent's thread
// alone, and no call waits for a peer.
#pragma once

#include <poll.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "storage/remote/grants.hpp"
#include "storage/remote/inbox.hpp"
#include "storage/remote/job.hpp"
#include "tenure/transfer_agent.hpp"

namespace tenure::remote {

// It outlives the engine.
struct Self {
  Self(std::string agent, AgentOptions given) : name(std::move(agent)), options(std::move(given)) {}

  const std::string name;
  const AgentOptions options;
  Grants grants;
  Inbox inbox;
};

// What the thread sleeps on.
struct Watch {
  void wake_by(Clock::time_point time) noexcept { until = std::min(until, time); }

  std::vector<pollfd> descriptors;
  Clock::time_point until = Clock::time_point::max();
};

class Engine {
 public:
  virtual ~Engine() = default;

  virtual void expose(std::uint64_t generation, const Region& region) = 0;

  // Afterwards no peer reaches that grant, even if it takes disconnecting some.
  virtual void withdraw(std::uint64_t generation) noexcept = 0;

  virtual std::string metadata() = 0;

  // Returns the name, and ends the greeting when the peer has answered, if the engine can tell.
  // Only then does it replace an earlier peer of that name.
  virtual std::string add_peer(std::string_view metadata, std::shared_ptr<Job> greeting) = 0;
  virtual bool has_peer(const std::string& name) const = 0;
  virtual void remove_peer(const std::string& name) = 0;

  // The peer is known.
  virtual void start(std::shared_ptr<Job> job) = 0;

  // The deadline of a job that it has was brought forward.
  virtual void review_deadlines() noexcept = 0;

  // Does what can be done now, and says whether that was anything.
  virtual bool step() = 0;

  // After `step` has thrown: drops every connection and job, and keeps the peers.
  virtual void reset() noexcept = 0;

  virtual void prepare_to_sleep(Watch& watch) = 0;
};

std::unique_ptr<Engine> make_ucx_engine(Self& self);
std::unique_ptr<Engine> make_nixl_engine(Self& self);

inline std::string interface_list(const AgentOptions& options) {
  std::string list;
  for (const std::string& name : options.interfaces) {
    list += (list.empty() ? "" : ",") + name;
  }
  return list;
}

}  // namespace tenure::remote
