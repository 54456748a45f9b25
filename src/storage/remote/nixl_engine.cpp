// The engine on NIXL: the side that peers reach, and a link to each peer.
#include <map>

#include "storage/remote/kept_signals.hpp"
#include "storage/remote/nixl_link.hpp"
#include "storage/remote/nixl_owner.hpp"

namespace tenure::remote {
namespace nixl {
namespace {

// NIXL gives nothing to sleep on. Its own threads move the bytes meanwhile.
constexpr std::chrono::microseconds busy_pause{50};
constexpr std::chrono::milliseconds idle_pause{2};

Api load_api(const AgentOptions& options) {
  const KeptSignals kept;
  return Api::load(options.nixl_path);
}

class NixlEngine final : public Engine {
 public:
  explicit NixlEngine(Self& self) : self_(self), api_(load_api(self.options)), owner_(api_, self) {}

  void expose(std::uint64_t generation, const Region& region) override {
    owner_.expose(generation, region);
  }

  void withdraw(std::uint64_t generation) noexcept override { owner_.withdraw(generation); }
  std::string metadata() override { return owner_.metadata(); }

  std::string add_peer(std::string_view metadata, std::shared_ptr<Job> greeting) override {
    if (metadata.empty() || metadata.starts_with("TNRA")) {
      throw Error(ErrorCode::invalid_argument,
                  "bad metadata: it is not a NIXL agent's; both sides need the same engine");
    }
    if (const auto trailer = Trailer::of(metadata);
        trailer && trailer->identity == owner_.identity()) {
      greeting->end(std::nullopt);
      return self_.name;
    }
    auto link = std::make_unique<Link>(api_, self_, metadata);
    std::string name = link->peer();
    Peer& peer = peers_[name];
    peer.metadata = metadata;
    if (peer.link && peer.link->busy()) {
      draining_.push_back(std::move(peer.link));
    }
    peer.link = std::move(link);
    greeting->end(std::nullopt);
    return name;
  }

  bool has_peer(const std::string& name) const override { return peers_.contains(name); }

  void remove_peer(const std::string& name) override {
    for_each_link([&](Link& link) {
      if (link.peer() == name) {
        link.fail_all({ErrorCode::transport, "it was removed"});
      }
    });
    peers_.erase(name);
  }

  void start(std::shared_ptr<Job> job) override {
    Peer& peer = peers_.at(job->peer);
    if (!peer.link || !peer.link->alive()) {
      peer.link = std::make_unique<Link>(api_, self_, peer.metadata);
    }
    peer.link->start(std::move(job));
  }

  void review_deadlines() noexcept override {}  // each step does

  bool step() override {
    bool worked = owner_.step();
    for_each_link([&](Link& link) { worked |= link.step(); });
    std::erase_if(draining_, [](const auto& link) { return !link->busy(); });
    return worked;
  }

  void reset() noexcept override {
    draining_.clear();
    for (auto& [name, peer] : peers_) {
      peer.link.reset();
    }
  }

  void prepare_to_sleep(Watch& watch) override {
    bool busy = owner_.in_demand();
    for_each_link([&](const Link& link) { busy |= link.awaited(); });
    watch.wake_by(Clock::now() + (busy ? busy_pause : idle_pause));
  }

 private:
  struct Peer {
    std::string metadata;
    std::unique_ptr<Link> link;
  };

  template <typename Action>
  void for_each_link(const Action& action) {
    for (const auto& [name, peer] : peers_) {
      if (peer.link) {
        action(*peer.link);
      }
    }
    for (const auto& link : draining_) {
      action(*link);
    }
  }

  Self& self_;
  const Api api_;
  Owner owner_;
  std::map<std::string, Peer> peers_;
  std::vector<std::unique_ptr<Link>> draining_;
};

}  // namespace
}  // namespace nixl

std::unique_ptr<Engine> make_nixl_engine(Self& self) {
  return std::make_unique<nixl::NixlEngine>(self);
}

}  // namespace tenure::remote
