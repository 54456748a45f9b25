// Accepts clients, gives each a `Session`, and closes everything in order.
#include "tenure/store_server.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <list>

#include "core/fork_guard.hpp"
#include "os/wait.hpp"
#include "server/access.hpp"
#include "server/listener.hpp"
#include "server/session.hpp"

namespace tenure {
namespace server {

class Server {
 public:
  Server(const std::vector<Tier>& tiers, const StoreOptions& store, const ServerOptions& options,
         const std::string& path)
      : group_(options.group.empty() ? std::nullopt : std::optional(find_group(options.group))),
        service_(tiers, store, options),
        listener_(std::in_place, path, group_),
        wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!wake_) {
      throw system_error(ErrorCode::io, "cannot create an eventfd", errno);
    }
    acceptor_ = start_thread("tenure-accept", [this] { accept_until_stopped(); });
  }

  ~Server() { stop(); }

  bool is_inherited() const noexcept { return fork_guard_.inherited(); }

  void close() {
    stop();
    service_.store.close();
  }

  std::chrono::nanoseconds idle_time() const {
    return service_.clients != 0 ? Clock::duration() : Clock::now() - last_departure_.load();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t max_clients = 1024;

  // No hold ends until every call has, or a call could get a slot that a client still uses.
  void stop() noexcept {
    const std::lock_guard lock(stopping_);
    if (is_stopped_.exchange(true)) {
      return;
    }
    wake();
    acceptor_.join();
    listener_.reset();
    std::ranges::for_each(sessions_, &Session::stop);
    std::ranges::for_each(sessions_, &Session::join);
    sessions_.clear();
  }

  void wake() const noexcept { ::eventfd_write(wake_.descriptor(), 1); }

  void accept_until_stopped() noexcept {
    while (!is_stopped_) {
      std::array<pollfd, 2> watched{
          {{listener_->socket().descriptor(), POLLIN, 0}, {wake_.descriptor(), POLLIN, 0}}};
      ::poll(watched.data(), watched.size(), -1);
      eventfd_t wakes = 0;
      ::eventfd_read(wake_.descriptor(), &wakes);
      if (const std::size_t ended = std::erase_if(sessions_, std::mem_fn(&Session::has_ended))) {
        last_departure_ = Clock::now();
        service_.clients -= ended;
      }
      if (watched[0].revents != 0 && !succeeds([&] { accept_one(); })) {
        std::this_thread::sleep_for(interrupt_interval);  // descriptors or memory may come back
      }
    }
  }

  void accept_one() {
    UninheritedFile socket(
        ::accept4(listener_->socket().descriptor(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) {
      throw system_error(ErrorCode::io, "cannot accept a client", errno);
    }
    const ucred peer = peer_of(socket).value();
    const auto refuse = [&](ErrorCode code, const std::string& reason) {
      service_.log("client " + std::to_string(peer.pid) + " is refused: " + reason);
      refuse_client(socket, Error(code, reason));
    };
    if (!is_own_user(peer) && !(group_ && is_in_group(socket, peer, *group_))) {
      refuse(ErrorCode::invalid_configuration,
             "user " + std::to_string(peer.uid) + " is not the server's, nor in its --group");
    } else if (sessions_.size() == max_clients) {
      refuse(ErrorCode::transport, "it has " + std::to_string(max_clients) + " clients already");
    } else {
      ++service_.clients;
      Undo uncount([&] { --service_.clients; });
      sessions_.emplace_back(std::move(socket), peer, service_, [this] { wake(); });
      uncount.dismiss();
    }
  }

  const ForkGuard fork_guard_{false};
  const std::optional<gid_t> group_;
  Service service_;
  std::optional<Listener> listener_;
  const UninheritedFile wake_;
  std::list<Session> sessions_;  // the acceptor's, while that runs
  std::atomic<Clock::time_point> last_departure_{Clock::now()};
  std::mutex stopping_;
  std::atomic<bool> is_stopped_{false};
  std::thread acceptor_;
};

}  // namespace server

// The socket is looked at before the tiers are opened, and appears only once they are.
StoreServer::StoreServer(const std::vector<Tier>& tiers, const StoreOptions& store,
                         const ServerOptions& options) {
  const std::string path = server::checked_socket_path(options.socket);
  server::Listener::require_vacant(path);
  server_.reset(new server::Server(tiers, store, options, path), [](server::Server* ended) {
    if (!ended->is_inherited()) {  // in a forked child, its threads and its socket are the parent's
      delete ended;
    }
  });
}

StoreServer::~StoreServer() = default;

void StoreServer::close() {
  if (server_->is_inherited()) {
    throw Error(ErrorCode::not_accessible, "this server belongs to the parent process");
  }
  server_->close();
}

std::chrono::nanoseconds StoreServer::idle_time() const {
  return server_->idle_time();
}

}  // namespace tenure
