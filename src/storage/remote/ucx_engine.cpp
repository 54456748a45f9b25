// The engine on UCX: its networks, and a caller and a service for each peer that needs one.
#include <map>

#include "base/undo.hpp"
#include "os/module.hpp"
#include "storage/remote/kept_signals.hpp"
#include "storage/remote/ucx_caller.hpp"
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
    const auto open = [&](Route& route, const std::string& interfaces) {
      route.network = module.open(interfaces);
      route.door = route.network->make_mailbox();
      return route.door->address();
    };
    card_.name = self.name;
    card_.identity = random_identity();
    card_.ucx_version = module.version();
    card_.machine = this_machine();
    if (self.options.shared_memory) {
      card_.shared_address = open(shared_, "");
    }
    if (!self.options.interfaces.empty()) {
      card_.network_address = open(network_, interface_list(self.options));
    }
  }

  bool checks_grants() const noexcept override { return true; }

  void expose(std::uint64_t generation, const Region& region) override {
    if (network_.network && is_plain(region.place) && !region.place.read_only() &&
        region.size != 0) {
      prepared_[generation] = network_.network->prepare(Passage(region).bytes());
    }
  }

  void withdraw(std::uint64_t generation) noexcept override {
    std::erase_if(services_, [&](const auto& entry) { return entry.second->holds(generation); });
    prepared_.erase(generation);
  }

  std::string metadata() override { return card_.serialize(); }

  std::string add_peer(std::string_view metadata) override {
    Card peer = Card::deserialize(metadata);
    std::string name = peer.name;
    const auto known = callers_.find(name);
    if (peer.identity == card_.identity ||
        (known != callers_.end() && known->second->peer().identity == peer.identity)) {
      return name;
    }
    const bool shares_memory =
        shared_.network && !peer.shared_address.empty() && peer.machine == card_.machine;
    require_usable(peer, shares_memory);
    auto caller = std::make_unique<Caller>(*(shares_memory ? shared_ : network_).network,
                                           shares_memory, card_, std::move(peer), hellos_);
    if (known != callers_.end()) {
      known->second->fail_all({ErrorCode::transport, "it was replaced"});
    }
    callers_[name] = std::move(caller);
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

  bool step() override {
    bool worked = answer_door(shared_);
    worked |= answer_door(network_);
    for (const auto& [identity, service] : services_) {
      worked |= service->step();
    }
    std::erase_if(services_, [](const auto& entry) { return entry.second->over(); });
    for (const auto& [name, caller] : callers_) {
      worked |= caller->step();
    }
    return worked;
  }

  void reset() noexcept override {
    services_.clear();
    for (const auto& [name, caller] : callers_) {
      caller->reset();
    }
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
    for (const auto& [name, caller] : callers_) {
      caller->prepare_to_sleep(watch);
    }
  }

 private:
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
    if (const auto earlier = services_.find(caller.identity); earlier != services_.end()) {
      if (earlier->second->hello_id() > hello_id) {
        return;
      }
      services_.erase(earlier);
    }
    const std::string& address =
        &route == &shared_ ? caller.shared_address : caller.network_address;
    services_.emplace(caller.identity, std::make_unique<Service>(self_, *route.network, caller.name,
                                                                 address, hello_id));
  }

  Self& self_;
  Card card_;
  Route shared_;
  Route network_;
  std::uint64_t hellos_ = 0;
  std::vector<Event> events_;
  std::map<std::uint64_t, std::shared_ptr<void>> prepared_;
  std::map<std::uint64_t, std::unique_ptr<Service>> services_;  // by the caller's identity
  std::map<std::string, std::unique_ptr<Caller>> callers_;
};

}  // namespace
}  // namespace ucx

std::unique_ptr<Engine> make_ucx_engine(Self& self) {
  return std::make_unique<ucx::UcxEngine>(self);
}

}  // namespace tenure::remote
