// The engine on UCX: its networks, and a caller and a service for each peer that needs one.
#include <list>
#include <map>

#include "base/undo.hpp"
#include "os/module.hpp"
#include "storage/remote/kept_signals.hpp"
#include "storage/remote/ucx_caller.hpp"
#include "storage/remote/ucx_lending.hpp"
#include "storage/remote/ucx_service.hpp"

namespace tenure::remote {
namespace ucx {
namespace {

const Module& loaded_module() {
  std::string reason;
  const KeptSignals kept;
  const void* module = try_load_module("libtenure_ucx.so", TENURE_UCX_SYMBOL, reason);
  if (module == nullptr) {
    throw Error(ErrorCode::transport, "libtenure_ucx.so cannot be loaded (" + reason +
                                          "); install libucx-dev and build Tenure again");
  }
  return *static_cast<const Module*>(module);
}

// Shared memory, or the interfaces. Empty if the agent does without it.
struct Route {
  std::unique_ptr<Network> network;
  std::unique_ptr<Mailbox> door;  // where hellos arrive
};

class UcxEngine final : public Engine {
 public:
  explicit UcxEngine(Self& self) : self_(self) {
    const Module& module = loaded_module();
    const auto open = [&](Route& route, std::unique_ptr<Network> network) {
      route.network = std::move(network);
      route.door = route.network->make_mailbox();
      return route.door->address();
    };
    card_.name = self.name;
    card_.identity = random_identity();
    card_.ucx_version = module.version();
    card_.machine = this_machine();
    if (self.options.shared_memory) {
      card_.shared_address = open(shared_, with_lending(module.open(""), windows_));
    }
    if (!self.options.interfaces.empty()) {
      card_.network_address = open(network_, module.open(interface_list(self.options)));
    }
  }

  void expose(std::uint64_t generation, const Region& region) override {
    if (network_.network && is_plain(region.place) && !region.place.read_only() &&
        region.size != 0) {
      prepared_[generation] = network_.network->prepare(Passage(region).bytes());
    }
    if (shared_.network) {
      windows_.add(generation, region);
    }
  }

  void withdraw(std::uint64_t generation) noexcept override {
    std::erase_if(services_, [&](const auto& entry) { return entry.second->holds(generation); });
    prepared_.erase(generation);
    windows_.remove(generation);
  }

  std::string metadata() override { return card_.serialize(); }

  std::string add_peer(std::string_view metadata, std::shared_ptr<Job> greeting) override {
    Card peer = Card::deserialize(metadata);
    std::string name = greeting->peer = peer.name;
    if (peer.identity == card_.identity) {
      greeting->end(std::nullopt);
    } else {
      caller_for(std::move(peer)).start(std::move(greeting));
    }
    return name;
  }

  bool has_peer(const std::string& name) const override { return callers_.contains(name); }

  void remove_peer(const std::string& name) override {
    callers_.at(name)->fail_all({ErrorCode::transport, "it was removed"});
    callers_.erase(name);
  }

  void start(std::shared_ptr<Job> job) override {
    Caller& caller = *callers_.at(job->peer);
    caller.start(std::move(job));
  }

  void review_deadlines() noexcept override {
    for_each_caller([](Caller& caller) { caller.review_deadlines(); });
  }

  bool step() override {
    bool worked = answer_door(shared_);
    worked |= answer_door(network_);
    for (const auto& [identity, service] : services_) {
      worked |= service->step();
    }
    std::erase_if(services_, [](const auto& entry) { return entry.second->over(); });
    for_each_caller([&](Caller& caller) { worked |= caller.step(); });
    admit_newcomers();
    return worked;
  }

  void reset() noexcept override {
    services_.clear();
    for_each_caller([](Caller& caller) { caller.reset(); });
  }

  void prepare_to_sleep(Watch& watch) override {
    for (const Route* route : {&shared_, &network_}) {
      if (route->door) {
        watch_mailbox(*route->door, watch);
      }
    }
    for (const auto& [identity, service] : services_) {
      service->prepare_to_sleep(watch);
    }
    for_each_caller([&](Caller& caller) { caller.prepare_to_sleep(watch); });
  }

 private:
  template <typename Action>
  void for_each_caller(const Action& action) {
    for (const auto& [name, caller] : callers_) {
      action(*caller);
    }
    for (const auto& caller : newcomers_) {
      action(*caller);
    }
  }

  Caller& caller_for(Card peer) {
    Caller* known = nullptr;
    for_each_caller(
        [&](Caller& caller) { known = caller.peer().identity == peer.identity ? &caller : known; });
    if (known != nullptr) {
      return *known;
    }
    const bool shares_memory =
        shared_.network && !peer.shared_address.empty() && peer.machine == card_.machine;
    require_usable(peer, shares_memory);
    Network& network = *(shares_memory ? shared_ : network_).network;
    return *newcomers_.emplace_back(
        std::make_unique<Caller>(network, shares_memory, card_, std::move(peer), hellos_));
  }

  void admit_newcomers() {
    for (auto next = newcomers_.begin(); next != newcomers_.end();) {
      const auto newcomer = next++;
      if ((*newcomer)->has_answered()) {
        std::unique_ptr<Caller>& place = callers_[(*newcomer)->peer().name];
        const std::unique_ptr<Caller> earlier = std::exchange(place, std::move(*newcomer));
        newcomers_.erase(newcomer);
        if (earlier) {
          earlier->fail_all({ErrorCode::transport, "it was replaced"});
        }
      } else if ((*newcomer)->idle()) {
        newcomers_.erase(newcomer);
      }
    }
  }

  void require_usable(const Card& peer, bool shares_memory) const {
    const auto require = [&](bool holds, ErrorCode code, const std::string& otherwise) {
      if (!holds) {
        throw Error(code, "cannot add the peer " + quote(peer.name) + ": " + otherwise);
      }
    };
    require(peer.name != card_.name, ErrorCode::invalid_argument, "this agent has that name too");
    require(peer.ucx_version == card_.ucx_version, ErrorCode::transport,
            "it has UCX " + printable(peer.ucx_version) + " and this agent " + card_.ucx_version +
                ", and different versions do not work together");
    require(shares_memory || (network_.network && !peer.network_address.empty()),
            ErrorCode::transport,
            "the two share no memory, so each needs an interface, and " +
                quote(network_.network ? peer.name : card_.name) + " was given none");
  }

  bool answer_door(const Route& route) {
    if (!route.door || !route.door->progress(events_)) {
      return false;
    }
    for (const Event& event : events_) {
      // The port of a dead agent may have become ours. A caller may be gone before its hello is
      // read.
      if (event.what == Event::What::message && event.header.type == hello &&
          event.header.generation == card_.identity) {
        succeeds([&] { serve(route, Card::deserialize(event.text), event.header.id); });
      }
    }
    return true;
  }

  // The caller's earlier connection ends first, so that no old chunk lands after a new one.
  void serve(const Route& route, const Card& caller, std::uint64_t hello_id) {
    if (&route == &shared_) {
      // UCX made an endpoint for the hello, and would keep the caller's queue mapped for as long as
      // that process lives. Connecting takes that endpoint over, so the next hello closes it.
      route.door->connect(caller.shared_address);
    }
    if (const auto earlier = services_.find(caller.identity); earlier != services_.end()) {
      if (earlier->second->hello_id() > hello_id) {
        return;
      }
      services_.erase(earlier);
    }
    auto service =
        std::make_unique<Service>(self_, *route.network, &route == &shared_, caller, hello_id);
    services_.emplace(caller.identity, std::move(service));
  }

  Self& self_;
  Card card_;
  SharedWindows windows_;
  Route shared_;
  Route network_;
  std::uint64_t hellos_ = 0;
  std::vector<Event> events_;
  std::map<std::uint64_t, std::shared_ptr<void>> prepared_;
  std::map<std::uint64_t, std::unique_ptr<Service>> services_;  // by the caller's identity
  std::map<std::string, std::unique_ptr<Caller>> callers_;
  std::list<std::unique_ptr<Caller>> newcomers_;  // that have not answered yet
};

}  // namespace
}  // namespace ucx

std::unique_ptr<Engine> make_ucx_engine(Self& self) {
  return std::make_unique<ucx::UcxEngine>(self);
}

}  // namespace tenure::remote
