#include "storage/remote/nixl_agent.hpp"

#include <cstdlib>
#include <sstream>

#include "base/undo.hpp"
#include "storage/remote/kept_signals.hpp"

namespace tenure::remote::nixl {
namespace {

constexpr int dram = static_cast<int>(MemoryType::dram);

void require_success(int status, const char* action) {
  if (status != success) {
    throw Error(ErrorCode::transport,
                std::string("NIXL cannot ") + action + "; it has logged why to standard error");
  }
}

template <typename Create, typename... Arguments>
Owned create(Create function, int (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  require_success(function(arguments..., &handle), "make an object");
  return {handle, destroy};
}

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return to_lower(value != nullptr ? value : "");
}

// A list names the transports to use or, after a caret, those not to.
bool allows_cross_memory(std::string_view transports) {
  const bool excludes = transports.starts_with('^');
  std::istringstream names(std::string(transports.substr(excludes ? 1 : 0)));
  bool is_named = false;
  for (std::string name; std::getline(names, name, ',');) {
    is_named |= name == "all" || name == "sm" || name == "shm" || name == "cma";
  }
  return is_named != excludes;
}

bool exports_telemetry() {
  const std::string enabled = variable("NIXL_TELEMETRY_ENABLE");
  const bool is_off = enabled.empty() || enabled == "0" || enabled == "off" ||
                      enabled.starts_with('n') || enabled.starts_with('f') ||
                      enabled.starts_with('d');
  return !is_off && !variable("NIXL_TELEMETRY_EXPORTER").empty();
}

// Left to itself, NIXL's UCX listens on every interface. It takes settings only where the
// environment has none, and no value with a comma.
std::string ucx_settings(const AgentOptions& options) {
  const auto require = [](bool holds, const std::string& rule) {
    if (!holds) {
      throw Error(ErrorCode::invalid_configuration, "cannot start NIXL: " + rule);
    }
  };
  require(!exports_telemetry(),
          "its telemetry exporter could listen on every interface; unset NIXL_TELEMETRY_EXPORTER");
  // Neither leaves UCX a way to copy straight from process to process, which nothing could revoke.
  if (options.interfaces.empty()) {
    require(std::getenv("UCX_TLS") == nullptr,
            "UCX_TLS could make it listen; unset that, or name an interface");
    return "TLS=mm,MM_ERROR_HANDLING=y";
  }
  require(!allows_cross_memory(variable("UCX_TLS")),
          "UCX_TLS would let peers reach memory after it is deregistered; unset that, or leave "
          "all, sm, shm and cma out of it");
  const std::string list = interface_list(options);
  const char* const inherited = std::getenv("UCX_NET_DEVICES");
  require(inherited != nullptr ? inherited == list : options.interfaces.size() == 1,
          "for these interfaces, UCX_NET_DEVICES must be " + quote(list) +
              (options.interfaces.size() == 1 ? " or unset" : ""));
  return "TLS=^sm,TCP_CONN_NB=y,NET_DEVICES=" + options.interfaces.front();
}

// One of Tenure's descriptors needs its owner's consent. With metadata that does not say how to ask
// for that, it gets an id that matches nothing.
std::uint64_t device_id_of(const Leg& leg) noexcept {
  return leg.generation != 0 ? leg.generation : leg.device_id;
}

}  // namespace

Agent::Agent(const Api& api, const Self& self) : api_(api), handle_(nullptr, api.destroy_agent) {
  const std::string settings = ucx_settings(self.options);
  const KeptSignals kept;
  const Config config;
  handle_ = create(api.create_configured_agent, api.destroy_agent, self.name.c_str(), &config);
  const Owned parameters = create(api.create_params, api.destroy_params);
  require_success(api.params_add(parameters.get(), "engine_config", settings.c_str()), "start");
  Handle backend = nullptr;
  require_success(api.create_backend(handle_.get(), "UCX", parameters.get(), &backend),
                  "start its UCX back end");
  api.destroy_backend(backend);  // only the handle; the agent keeps the back end
}

std::string Agent::metadata() const {
  void* bytes = nullptr;
  std::size_t size = 0;
  require_success(api_.get_local_md(handle_.get(), &bytes, &size), "give its metadata");
  const Undo release([&] { std::free(bytes); });
  return {static_cast<const char*>(bytes), size};
}

std::string Agent::load(std::string_view metadata) const {
  char* name = nullptr;
  if (api_.load_remote_md(handle_.get(), metadata.data(), metadata.size(), &name) != success) {
    throw Error(ErrorCode::transport,
                "NIXL cannot load the metadata: it is damaged, or its agent is gone, has this "
                "one's name, or shares no interface with it");
  }
  const Undo release([&] { std::free(name); });
  return name;
}

Owned Agent::list_of(std::span<const Span> spans) const {
  Owned list = create(api_.create_reg_dlist, api_.destroy_reg_dlist, dram);
  for (const Span& span : spans) {
    require_success(
        api_.reg_dlist_add_desc(list.get(), reinterpret_cast<Address>(span.bytes.data()),
                                span.bytes.size(), span.device_id, "", 0),
        "list memory");
  }
  return list;
}

void Agent::add_memory(std::span<const Span> spans) const {
  require_success(api_.register_mem(handle_.get(), list_of(spans).get(), nullptr),
                  "register memory");
}

void Agent::remove_memory(std::span<const Span> spans) const noexcept {
  succeeds([&] { api_.deregister_mem(handle_.get(), list_of(spans).get(), nullptr); });
}

void Agent::notify(const std::string& peer, const std::string& message) const {
  require_success(
      api_.gen_notif(handle_.get(), peer.c_str(), message.data(), message.size(), nullptr),
      "send the notification");
}

bool Agent::take_notifications(const std::function<void(Notification)>& take) const {
  const Owned map = create(api_.create_notif_map, api_.destroy_notif_map);
  std::size_t senders = 0;
  api_.get_notifs(handle_.get(), map.get(), nullptr);
  api_.notif_map_size(map.get(), &senders);
  for (std::size_t i = 0; i < senders; ++i) {
    const char* sender = nullptr;
    std::size_t count = 0;
    require_success(api_.notif_map_get_agent_at(map.get(), i, &sender), "read notifications");
    api_.notif_map_get_notifs_size(map.get(), sender, &count);
    for (std::size_t j = 0; j < count; ++j) {
      const void* bytes = nullptr;
      std::size_t size = 0;
      require_success(api_.notif_map_get_notif(map.get(), sender, j, &bytes, &size),
                      "read notifications");
      take({sender, {static_cast<const char*>(bytes), size}});
    }
  }
  return senders != 0;
}

void Request::prepare(const Agent& agent, bool staged) {
  const Api& api = agent.api_;
  const MemoryType type = job_->legs.front().memory_type;
  const Owned local = create(api.create_xfer_dlist, api.destroy_xfer_dlist, dram);
  const Owned far = create(api.create_xfer_dlist, api.destroy_xfer_dlist, static_cast<int>(type));
  std::vector<Span> spans;
  for (const Leg& leg : job_->legs) {
    if (leg.memory_type != type) {
      throw Error(ErrorCode::invalid_argument, "under NIXL, a batch has one type of remote memory");
    }
    const Passage& passage = passages_.emplace_back(leg.local, staged);
    if (job_->direction == Direction::write) {
      passage.load();
    }
    // An id of its own keeps this registration apart from others of the same bytes.
    const auto id = reinterpret_cast<std::uint64_t>(&leg);
    spans.push_back({passage.bytes(), id});
    const auto address = reinterpret_cast<Address>(passage.bytes().data());
    require_success(api.xfer_dlist_add_desc(local.get(), address, leg.local.size, id), "list");
    require_success(
        api.xfer_dlist_add_desc(far.get(), leg.address, leg.local.size, device_id_of(leg)), "list");
  }
  agent.add_memory(spans);
  registered_ = std::move(spans);

  const Owned extras = create(api.create_opt_args, api.destroy_opt_args);
  if (const std::optional<std::string>& message = job_->notification) {
    require_success(api.opt_args_set_notif_msg(extras.get(), message->data(), message->size()),
                    "take the notification");
    api.opt_args_set_has_notif(extras.get(), true);
  }
  if (api.create_xfer_req(agent.handle_.get(), static_cast<int>(job_->direction), local.get(),
                          far.get(), job_->peer.c_str(), &handle_, extras.get()) != success) {
    handle_ = nullptr;
    throw Error(ErrorCode::not_registered,
                "its metadata does not cover the range: the descriptor is stale or reaches past "
                "the end, or the memory was registered after the metadata was taken");
  }
}

void Request::abandon(Fault fault) {
  abandoned_ = true;
  job_->end(std::move(fault));
}

std::size_t Request::size() const noexcept {
  std::size_t total = 0;
  for (const Leg& leg : job_->legs) {
    total += leg.local.size;
  }
  return total;
}

int Request::post(const Agent& agent) const {
  return agent.api_.post_xfer_req(agent.handle_.get(), handle_, nullptr);
}

int Request::status(const Agent& agent) const {
  return agent.api_.get_xfer_status(agent.handle_.get(), handle_);
}

void Request::store() const {
  if (job_->direction == Direction::read && !abandoned_) {
    for (const Passage& passage : passages_) {
      passage.store();
    }
  }
}

void Request::release(const Agent& agent) noexcept {
  if (handle_ != nullptr) {
    agent.api_.release_xfer_req(agent.handle_.get(), handle_);
    agent.api_.destroy_xfer_req(std::exchange(handle_, nullptr));
  }
}

void Request::deregister(const Agent& agent) noexcept {
  if (!registered_.empty()) {
    agent.remove_memory(std::exchange(registered_, {}));
  }
}

}  // namespace tenure::remote::nixl
