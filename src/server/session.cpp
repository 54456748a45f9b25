#include "server/session.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/wait.hpp"

namespace tenure::server {
namespace {

// With no pidfd to wait on, this covers the moment between a dying process's files.
constexpr std::chrono::milliseconds blind_grace{1000};

UninheritedFile open_process(const UninheritedFile& socket, pid_t pid) {
  constexpr int peer_pidfd = 77;  // SO_PEERPIDFD, from Linux 6.5, which crosses PID namespaces
  constexpr long pidfd_open = 434;
  int descriptor = -1;
  socklen_t size = sizeof descriptor;
  if (::getsockopt(socket.descriptor(), SOL_SOCKET, peer_pidfd, &descriptor, &size) != 0) {
    descriptor = static_cast<int>(::syscall(pidfd_open, pid, 0));
  }
  return UninheritedFile(descriptor);
}

// Waits for these events of the socket, and returns true, or for the end of the process. A child of
// the client may have kept the socket open.
bool wait_for_socket(const UninheritedFile& socket, short events, const UninheritedFile& process) {
  std::array<pollfd, 2> watched{
      {{socket.descriptor(), events, 0}, {process.descriptor(), POLLIN, 0}}};
  error_of([&] { return ::poll(watched.data(), watched.size(), -1) < 0; });
  return watched[0].revents != 0;
}

}  // namespace

Session::Session(UninheritedFile socket, const ucred& peer, Service& service,
                 std::function<void()> on_end)
    : service_(service),
      socket_(std::move(socket)),
      process_(open_process(socket_, peer.pid)),
      turns_(socket_, process_),
      name_("client " + std::to_string(peer.pid)),
      on_end_(std::move(on_end)),
      responder_(service),
      room_(max_message_size),
      first_thread_(start_thread("tenure-serve", [this] { run(); })) {}

Session::~Session() {
  stop();
  join();
}

void Session::stop() noexcept {
  is_stopped_ = true;
  hang_up();
  ::shutdown(socket_.descriptor(), SHUT_RD);
}

void Session::join() noexcept {
  if (first_thread_.joinable()) {
    first_thread_.join();
  }
}

// The client sees the end of the connection, and closes its own end when its holds have ended.
void Session::hang_up() noexcept {
  is_hung_up_ = true;
  turns_.end();
  ::shutdown(socket_.descriptor(), SHUT_WR);
}

void Session::run() noexcept {
  if (!succeeds([&] { greet(); })) {
    hang_up();
  }
  serve();
  std::vector<std::thread> others;
  {
    const std::lock_guard lock(reading_);  // no later reader gets a call, or starts a thread
    others = std::move(more_threads_);
  }
  std::ranges::for_each(others, &std::thread::join);
  succeeds([&] { end_holds(); });
  has_ended_ = true;
  on_end_();
}

void Session::greet() {
  Reply greeting;
  greeting.version = protocol_version;
  greeting.pin_for = service_.options.pin_for.value_or(-1);
  if (const int error = send_packet(socket_, encode(greeting), {&service_.memory->file(), 1}, 0);
      error != 0 && error != EPIPE) {
    service_.log(system_error(ErrorCode::transport, "cannot greet " + name_, error).what());
    hang_up();
  }
  service_.log(name_ + " has connected");
}

void Session::serve() noexcept {
  try {
    while (const std::optional<Request> request = next_call()) {
      const InterruptScope until_hung_up([this] { return is_hung_up_.load(); });
      send(*request, responder_.answer(*request));
      ++idle_threads_;
    }
  } catch (const Interrupted&) {
  } catch (const std::exception& error) {
    succeeds([&] { service_.log(name_ + " is cut off: " + error.what()); });
  }
  hang_up();
}

std::optional<Request> Session::next_call() {
  while (!is_hung_up_) {
    const bool may_get_more = turns_.wait();
    const std::lock_guard lock(reading_);
    Undo end([&] { hang_up(); });  // before the next reader goes on
    std::optional<Request> request = receive(may_get_more);
    if (request && (request->call == Call::release || request->call == Call::unsubscribe)) {
      throw_error_of(responder_.answer(*request));
      request.reset();
    }
    end.dismiss();
    turns_.pass_on();
    if (request) {
      note_busy_thread();
      return request;
    }
  }
  return std::nullopt;
}

// Beside those for the calls, one thread is there to read.
void Session::note_busy_thread() noexcept {
  if (--idle_threads_ == 0 && more_threads_.size() < max_calls_of_all_kinds) {
    succeeds([&] {
      more_threads_.reserve(max_calls_of_all_kinds);
      more_threads_.push_back(start_thread("tenure-serve", [this] { serve(); }));
      ++idle_threads_;
    });
  }
}

// Nothing if no message is there. It hangs up after the last one.
std::optional<Request> Session::receive(bool may_get_more) {
  Packet packet;
  const int error = receive_packet(socket_, room_, 0, MSG_DONTWAIT, packet);
  if (is_hung_up_) {
    return std::nullopt;
  }
  if (error == EMSGSIZE || error == EMFILE) {
    throw ProtocolError(error == EMFILE ? "it sent a descriptor" : "it sent an oversized message");
  }
  if (!packet.bytes.empty()) {
    return decode_request(packet.bytes);
  }
  // Its last messages come after a reset.
  if (error != ECONNRESET && (error != EAGAIN || !may_get_more)) {
    hang_up();
  }
  return std::nullopt;
}

// A reply that cannot be sent has no reader, and what its client sent before it went still counts.
void Session::send(const Request& request, Reply reply) {
  reply.version = protocol_version;
  reply.id = request.id;
  const std::string bytes = encode(reply);
  int error = 0;
  while ((error = send_packet(socket_, bytes, {}, MSG_DONTWAIT)) == EAGAIN && !is_hung_up_) {
    if (!wait_for_socket(socket_, POLLOUT, process_)) {
      hang_up();
    }
  }
  if (error != 0 && error != EAGAIN && error != EPIPE && error != ECONNRESET) {
    throw system_error(ErrorCode::transport, "cannot reply to it", error);
  }
}

void Session::end_holds() {
  ClientHolds& holds = responder_.holds();
  const std::size_t leases = holds.count(HoldKind::lease);
  const std::size_t drafts = holds.count(HoldKind::draft);
  if (leases + drafts != 0) {
    wait_for_socket(socket_, POLLRDHUP, process_);
  }
  if (is_stopped_) {
    return;
  }
  holds.release_all(HoldKind::lease);
  // A dying process closes its socket before its device has stopped writing.
  const std::chrono::milliseconds grace = service_.options.exit_grace;
  const auto deadline =
      interruptibly::Clock::now() + (process_ ? grace : std::min(grace, blind_grace));
  for (pollfd exited{process_.descriptor(), POLLIN, 0};
       drafts != 0 && exited.revents == 0 && interruptibly::Clock::now() < deadline;) {
    ::poll(&exited, 1, static_cast<int>(interrupt_interval.count()));
    if (is_stopped_) {
      return;
    }
  }
  holds.release_all(HoldKind::draft);
  service_.log(name_ + " has gone" +
               (leases + drafts != 0 ? ", and its " + std::to_string(leases) + " leases and " +
                                           std::to_string(drafts) + " drafts are released"
                                     : ""));
}

void refuse_client(const UninheritedFile& socket, const Error& reason) {
  Reply refusal = error_reply(reason);
  refusal.version = protocol_version;
  send_packet(socket, encode(refusal), {}, MSG_DONTWAIT);
}

}  // namespace tenure::server
