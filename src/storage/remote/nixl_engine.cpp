// The engine on NIXL.
//
// NIXL checks nothing on the owner's side and cannot call a transfer off, so the only way to end an
// access is to destroy the agent that it goes through. Hence several agents of one name: one that
// peers reach, which is made anew to take memory back, and one for the transfers to each peer.
#include <list>
#include <map>

#include "base/undo.hpp"
#include "storage/remote/kept_signals.hpp"
#include "storage/remote/nixl_agent.hpp"

namespace tenure::remote {
namespace nixl {
namespace {

// NIXL gives nothing to sleep on. Its own threads move the bytes meanwhile.
constexpr std::chrono::microseconds busy_pause{50};
constexpr std::chrono::milliseconds idle_pause{2};

constexpr std::size_t most_abandoned = 256 * MiB;

bool has_rdma(const AgentOptions& options) {
  return interface_list(options).find(':') != std::string::npos;
}

// The transfers to one peer, under one version of its metadata.
//
// Without RDMA, the peer's UCX can abort its process when a connection closes in the middle of a
// transfer. So there the bytes are staged, and a late transfer is left to run out on its copy.
class Link {
 public:
  Link(const Api& api, const Self& self, std::string_view metadata)
      : stages_(!has_rdma(self.options)), agent_(std::in_place, api, self) {
    peer_ = agent_->load(metadata);
  }

  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { destroy_agent(); }

  const std::string& peer() const noexcept { return peer_; }
  bool alive() const noexcept { return agent_.has_value(); }
  bool busy() const noexcept { return !requests_.empty(); }

  void start(std::shared_ptr<Job> job) {
    if (job->legs.empty()) {
      if (job->notification) {
        agent_->notify(peer_, *job->notification);
      }
      job->end(std::nullopt);
      return;
    }
    const auto request = requests_.emplace(requests_.end(), std::move(job));
    if (Outcome refusal = attempt([&] { request->prepare(*agent_, stages_); })) {
      end(request, std::move(refusal));
    } else if (request->post(*agent_) < 0) {
      fail_all(lost());
    }
  }

  bool step() {
    bool worked = false;
    std::size_t abandoned = 0;
    for (auto next = requests_.begin(); next != requests_.end();) {
      const auto request = next++;
      const int status = request->status(*agent_);
      if (status == success) {
        end(request, attempt([&] { request->store(); }));
        worked = true;
      } else if (status != in_progress) {
        fail_all(lost());
        return true;
      } else if (request->abandoned()) {
        abandoned += request->size();
      } else if (Clock::now() >= request->job().deadline) {
        if (!stages_ || abandoned > most_abandoned) {
          fail_all(request->job().lateness());
          return true;
        }
        request->abandon(request->job().lateness());
      }
    }
    return worked;
  }

  bool awaited() const noexcept {
    return std::any_of(requests_.begin(), requests_.end(),
                       [](const Request& request) { return !request.abandoned(); });
  }

  void fail_all(const Fault& fault) {
    destroy_agent();
    for (; !requests_.empty(); requests_.pop_front()) {
      requests_.front().job().end(fault);
    }
  }

 private:
  static Fault lost() {
    return {ErrorCode::transport,
            "the connection was lost: it is gone, or has deregistered memory and has new metadata"};
  }

  void end(std::list<Request>::iterator request, Outcome outcome) {
    request->release(*agent_);
    request->deregister(*agent_);
    request->job().end(std::move(outcome));
    requests_.erase(request);
  }

  void destroy_agent() noexcept {
    if (agent_) {
      for (Request& request : requests_) {
        request.release(*agent_);
      }
      agent_.reset();
    }
  }

  bool stages_;
  std::list<Request> requests_;
  std::optional<Agent> agent_;
  std::string peer_;
};

Api load_api(const AgentOptions& options) {
  const KeptSignals kept;
  return Api::load(options.nixl_path);
}

class NixlEngine final : public Engine {
 public:
  explicit NixlEngine(Self& self) : self_(self), api_(load_api(self.options)) { host(); }

  bool checks_grants() const noexcept override { return false; }

  void expose(std::uint64_t generation, const Region& region) override {
    if (!is_plain(region.place) || region.place.read_only()) {
      throw Error(region.place.read_only() ? ErrorCode::read_only : ErrorCode::not_accessible,
                  "cannot register " + to_string(region) +
                      ": under NIXL only host, shm and pinned memory can be; use the engine ucx");
    }
    if (region.size != 0) {
      const std::span<const std::byte> bytes = Passage(region).bytes();
      const Exposed exposed{{Span{bytes, 0}, Span{bytes, generation}}};
      host().add_memory(exposed.spans);
      Undo undo([&] { host_->remove_memory(exposed.spans); });
      exposed_.emplace(generation, exposed);
      undo.dismiss();
    }
  }

  void withdraw(std::uint64_t generation) noexcept override {
    const auto node = exposed_.extract(generation);
    if (node.empty() || !host_) {
      return;
    }
    if (node.mapped().published) {
      succeeds([&] { host_->take_notifications(self_.inbox); });
      host_.reset();
    } else {
      host_->remove_memory(node.mapped().spans);
    }
  }

  std::string metadata() override {
    std::string bytes = host().metadata();
    for (auto& [generation, exposed] : exposed_) {
      exposed.published = true;
    }
    return bytes;
  }

  std::string add_peer(std::string_view metadata, std::shared_ptr<Job> greeting) override {
    if (metadata.empty() || metadata.starts_with("TNRA")) {
      throw Error(ErrorCode::invalid_argument,
                  "bad metadata: it is not a NIXL agent's; both sides need the same engine");
    }
    if (metadata == host().metadata()) {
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

  bool step() override {
    bool worked = host_ && !self_.inbox.full() && host_->take_notifications(self_.inbox);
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
    bool busy = false;
    for_each_link([&](const Link& link) { busy |= link.awaited(); });
    watch.wake_by(Clock::now() + (busy ? busy_pause : idle_pause));
  }

 private:
  struct Exposed {
    std::array<Span, 2> spans;
    bool published = false;  // metadata that has it was given out
  };

  struct Peer {
    std::string metadata;
    std::unique_ptr<Link> link;
  };

  // The agent that peers reach.
  const Agent& host() {
    if (!host_) {
      auto fresh = std::make_unique<Agent>(api_, self_);
      for (auto& [generation, exposed] : exposed_) {
        fresh->add_memory(exposed.spans);
        exposed.published = false;
      }
      host_ = std::move(fresh);
    }
    return *host_;
  }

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
  std::map<std::uint64_t, Exposed> exposed_;
  std::unique_ptr<Agent> host_;
  std::map<std::string, Peer> peers_;
  std::vector<std::unique_ptr<Link>> draining_;
};

}  // namespace
}  // namespace nixl

std::unique_ptr<Engine> make_nixl_engine(Self& self) {
  return std::make_unique<nixl::NixlEngine>(self);
}

}  // namespace tenure::remote
