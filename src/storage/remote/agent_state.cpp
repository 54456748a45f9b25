#include "storage/remote/agent_state.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <cstdlib>

#include "base/undo.hpp"
#include "os/lock.hpp"

namespace tenure {
namespace {

// How long a peer that is in the middle of an access may take, before it is disconnected.
constexpr std::chrono::milliseconds revocation_patience{1000};

// An agent's thread must not run on while the engine's libraries are finalised.
class OpenAgents {
 public:
  // Never destroyed, since static objects may be agents.
  static OpenAgents& instance() {
    static auto* const agents = new OpenAgents;
    return *agents;
  }

  void add(const std::shared_ptr<TransferAgent::State>& agent) {
    const std::lock_guard guard(lock_);
    std::erase_if(agents_, [](const auto& known) { return known.expired(); });
    agents_.push_back(agent);
    // Handlers run newest first, and the engine has registered its own by now.
    if (!std::exchange(hooked_.at(static_cast<std::size_t>(agent->self.options.engine)), true)) {
      std::atexit([] { instance().close_all(); });
    }
  }

 private:
  void close_all() noexcept {
    std::unique_lock guard(lock_);
    const auto agents = std::exchange(agents_, {});
    guard.unlock();
    for (const auto& known : agents) {
      if (const auto agent = known.lock()) {
        agent->close();
      }
    }
  }

  Lock lock_;
  std::vector<std::weak_ptr<TransferAgent::State>> agents_;
  std::array<bool, 2> hooked_{};
};

// Made as the library loads: a fork in the middle of that would leave the child stuck.
[[maybe_unused]] const OpenAgents& open_agents_at_load = OpenAgents::instance();

// UCX only warns of an interface that it cannot use, if another is left.
bool is_up_with_address(const std::string& name) {
  ifaddrs* all = nullptr;
  if (::getifaddrs(&all) != 0) {
    return ::if_nametoindex(name.c_str()) != 0;
  }
  const Undo release([&] { ::freeifaddrs(all); });
  for (const ifaddrs* entry = all; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (name == entry->ifa_name && (entry->ifa_flags & IFF_RUNNING) != 0 &&
        (family == AF_INET || family == AF_INET6)) {
      return true;
    }
  }
  return false;
}

bool is_interface(const std::string& name) {
  if (name.empty() || name.find_first_of(std::string_view(",=/\0", 4)) != std::string::npos) {
    return false;
  }
  const std::size_t colon = name.find(':');
  if (colon == std::string::npos) {
    return name != "all" && is_up_with_address(name);
  }
  const std::string port =
      "/sys/class/infiniband/" + name.substr(0, colon) + "/ports/" + name.substr(colon + 1);
  return ::access(port.c_str(), F_OK) == 0;
}

void check_agent(const std::string& name, const AgentOptions& options) {
  const auto require = [&](bool holds, const std::string& rule) {
    if (!holds) {
      throw Error(ErrorCode::invalid_configuration,
                  "cannot start the agent " + quote(name) + ": " + rule);
    }
  };
  require(!name.empty() && name.size() <= 255 && name.find('\0') == std::string::npos,
          "a name has 1 to 255 bytes, none of them zero");
  require(options.engine <= TransferEngine::nixl, "there is no such engine");
  require(options.timeout.count() > 0, "the timeout must be at least 1 ms");
  require(options.shared_memory || !options.interfaces.empty(),
          "without shared memory it needs an interface");
  for (const std::string& interface : options.interfaces) {
    require(is_interface(interface), "this machine has no interface " + quote(interface) +
                                         " that is up; give a name such as lo, eth0 or mlx5_0:1");
  }
}

}  // namespace

std::shared_ptr<TransferAgent::State> TransferAgent::State::start(const std::string& name,
                                                                  const AgentOptions& options) {
  check_agent(name, options);
  const std::shared_ptr<State> state(new State(name, options), [](State* ended) {
    if (!ended->fork_guard.inherited()) {
      delete ended;
    }
  });
  OpenAgents::instance().add(state);
  return state;
}

TransferAgent::State::State(const std::string& name, const AgentOptions& options)
    : self(name, options), thread_([this] {
        return self.options.engine == TransferEngine::ucx ? remote::make_ucx_engine(self)
                                                          : remote::make_nixl_engine(self);
      }) {}

void TransferAgent::State::require_own() const {
  if (fork_guard.inherited()) {
    throw Error(ErrorCode::not_accessible,
                "the agent " + quote(self.name) + " belongs to the parent process");
  }
}

remote::EngineThread& TransferAgent::State::thread() {
  require_own();
  return thread_;
}

void TransferAgent::State::close() noexcept {
  if (!fork_guard.inherited()) {
    thread_.stop();
    self.inbox.close();
  }
}

void TransferAgent::State::revoke(std::uint64_t generation, bool is_part) noexcept {
  if (fork_guard.inherited() || (self.grants.revoke(generation, revocation_patience) && is_part)) {
    return;
  }
  const auto withdraw = [generation](remote::Engine& engine) { engine.withdraw(generation); };
  if (!succeeds([&] { thread_.call(withdraw); })) {
    close();  // it is closing already, or the heap has no room for the task
  }
}

void require_peer(const remote::Engine& engine, const std::string& peer) {
  if (!engine.has_peer(peer)) {
    throw Error(ErrorCode::not_found,
                "there is no peer " + quote(peer) + "; pass its metadata to add_peer first");
  }
}

}  // namespace tenure
