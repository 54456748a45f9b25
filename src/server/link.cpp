#include "server/link.hpp"

#include <sys/stat.h>

#include "base/text.hpp"
#include "server/access.hpp"

namespace tenure::server {
namespace {

// Each refusal costs the server a line in its log.
constexpr std::chrono::seconds pause_after_refusal{1};

bool is_another_kind_of_file(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && !S_ISSOCK(status.st_mode);
}

}  // namespace

Link::Link(const ClientOptions& options, std::chrono::milliseconds stall)
    : path_(checked_socket_path(options.socket)),
      title_("the server at " + quote(path_)),
      user_(options.user.empty() ? std::nullopt : std::optional(find_user(options.user))),
      patience_(stall / 4) {
  if (stall.count() <= 0) {
    throw Error(ErrorCode::invalid_configuration, "a block store needs a stall time above 0");
  }
  try {
    call(make_request(Call::ping));
  } catch (const ServerAway& away) {
    if (options.required || away.code() == ErrorCode::invalid_configuration) {
      throw;
    }
  }
}

// The code is `invalid_configuration` where waiting for a server would not help.
UninheritedFile Link::connect() const {
  UninheritedFile socket = open_unix_socket(SOCK_SEQPACKET | SOCK_NONBLOCK);
  const int error = attach_socket(::connect, socket, path_);
  if (error == EPROTOTYPE || (error != 0 && is_another_kind_of_file(path_))) {
    throw ServerAway(ErrorCode::invalid_configuration, quote(path_) + " is not a server's socket");
  }
  if (error == ENOENT || error == ECONNREFUSED) {
    throw ServerAway(ErrorCode::transport,
                     "no server listens at " + quote(path_) + "; start one with 'tenure serve'");
  }
  if (error != 0) {
    const ErrorCode code =
        error == EACCES ? ErrorCode::invalid_configuration : ErrorCode::transport;
    throw ServerAway(code, system_error(code, "cannot connect to " + title_, error).what());
  }
  if (const ucred peer = peer_of(socket).value(); !is_own_user(peer) && peer.uid != user_) {
    const std::string user = std::to_string(peer.uid);
    throw ServerAway(ErrorCode::invalid_configuration,
                     title_ + " runs as another user; to trust it with your blocks, add user=" +
                         user + " to the spec");
  }
  return socket;
}

std::shared_ptr<Connection> Link::connection() {
  std::shared_ptr<Connection> broken;  // its destructor runs after the mutex is free
  require_open();
  const std::lock_guard lock(mutex_);
  require_open();
  if (connection_ && connection_->is_broken() &&
      (!connection_->is_refused() || Clock::now() >= connected_at_ + pause_after_refusal)) {
    broken = std::move(connection_);
  }
  if (!connection_) {
    connection_ = Connection::on(connect(), title_, patience_);
    connected_at_ = Clock::now();
  }
  return connection_;
}

// A connection may have broken unnoticed, with a new server there by now. So that is tried too.
Answer Link::call(Request request) {
  for (bool is_retry = false;; is_retry = true) {
    std::shared_ptr<Connection> used;
    try {
      used = connection();
      return {used->call(request), used};
    } catch (const ServerAway& away) {
      if (is_retry || !used || !used->is_broken()) {
        const std::lock_guard lock(mutex_);
        ++failures_.errors;
        failures_.last_error = away.what();
        throw;
      }
    }
  }
}

std::optional<Answer> Link::try_call(Request request) {
  try {
    return call(std::move(request));
  } catch (const ServerAway&) {
    return std::nullopt;
  }
}

void Link::require_open() const {
  if (fork_guard_.inherited()) {
    throw Error(ErrorCode::not_accessible,
                "this block store belongs to the parent process: open a new one after fork");
  }
  if (is_closed_) {
    throw Error(ErrorCode::invalid_argument, "the block store is closed");
  }
}

void Link::close() noexcept {
  std::shared_ptr<Connection> last;
  if (!fork_guard_.inherited()) {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    last = std::move(connection_);
  }
  if (last) {
    last->end_calls();
  }
}

TierStats Link::failures() const {
  const std::lock_guard lock(mutex_);
  return failures_;
}

}  // namespace tenure::server
