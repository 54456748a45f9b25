#include "server/connection.hpp"

#include <poll.h>

#include "base/unlocked.hpp"
#include "os/wait.hpp"

namespace tenure::server {
namespace {

// How soon an idle client lets go of the memory of a server that has died.
constexpr std::chrono::seconds idle_check_interval{1};

// For so long after a call the reader does not sleep. Most replies come sooner, and a core that has
// gone idle can take as long again to wake.
constexpr std::chrono::microseconds longest_spin{100};

void await_event(pollfd& watched, std::chrono::steady_clock::time_point sleep_from,
                 std::chrono::nanoseconds longest) noexcept {
  while (std::chrono::steady_clock::now() < sleep_from) {
    if (::poll(&watched, 1, 0) != 0) {
      return;
    }
  }
  ::poll(&watched, 1,
         static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(longest).count()));
}

}  // namespace

std::shared_ptr<Connection> Connection::on(UninheritedFile socket, std::string title,
                                           std::chrono::milliseconds patience) {
  return {new Connection(std::move(socket), std::move(title), patience),
          [](Connection* connection) {
            if (!connection->is_inherited()) {
              delete connection;
            }
          }};
}

Connection::Connection(UninheritedFile socket, std::string title,
                       std::chrono::milliseconds patience)
    : socket_(std::move(socket)),
      title_(std::move(title)),
      patience_(std::clamp<std::chrono::milliseconds>(patience, std::chrono::milliseconds(10),
                                                      std::chrono::years(100))),
      tick_(std::min<Clock::duration>(patience_ / 10, interrupt_interval)),
      room_(max_message_size),
      tender_(start_thread("tenure-client", [this] { tend(); })) {}

Connection::~Connection() {
  delayed_releases_.reset();
  {
    const Lock lock(mutex_);
    send_outbox();
    is_broken_ = true;
  }
  has_chores_.notify_one();
  ::shutdown(socket_.descriptor(), SHUT_RDWR);
  tender_.join();
}

Reply Connection::call(Request& request) {
  Lock lock(mutex_);
  Undo give_up([&] { queue_release(request.block_size, request.slots); });
  const auto is_alike = [&](const auto& entry) {
    return entry.second.wait == wait_of(request.call);
  };
  require_server();
  while (std::cmp_greater_equal(std::ranges::count_if(pending_, is_alike), max_calls)) {
    wait_a_moment(lock);
  }
  Pending& pending = start(request);
  last_call_ = Clock::now();
  give_up.dismiss();
  Undo abandon([&] {
    if (pending.reply) {
      queue_release(pending.reply->block_size, pending.reply->slots);
      pending_.erase(request.id);
    } else {
      pending.is_abandoned = true;
      has_chores_.notify_one();
    }
  });
  while (!pending.reply) {
    wait_a_moment(lock);
  }
  abandon.dismiss();
  Reply reply = std::move(*pending.reply);
  pending_.erase(request.id);
  has_read_.notify_all();
  throw_error_of(reply);
  return reply;
}

void Connection::post(const Request& request) noexcept {
  const Lock lock(mutex_);
  succeeds([&] { outbox_.push_back(encode(request)); });
  send_outbox();
}

void Connection::release(std::size_t block_size, std::span<const Slot> slots) noexcept {
  const Lock lock(mutex_);
  queue_release(block_size, slots);
}

std::shared_ptr<MappedMemory> Connection::memory() {
  const Lock lock(mutex_);
  if (!memory_) {
    require_server();
  }
  return memory_;
}

bool Connection::is_broken() const {
  const Lock lock(mutex_);
  return is_broken_;
}

bool Connection::is_refused() const {
  const Lock lock(mutex_);
  return is_refused_;
}

Connection::Pending& Connection::start(Request& request) {
  request.id = ++last_id_;
  outbox_.push_back(encode(request));
  Undo unqueue([&] { outbox_.pop_back(); });
  Pending& pending = pending_[request.id] = {wait_of(request.call)};
  unqueue.dismiss();
  send_outbox();
  return pending;
}

// Without the memory to say so, the connection ends, which releases them once its holds are gone.
void Connection::queue_release(std::size_t block_size, std::span<const Slot> slots) noexcept {
  const bool is_queued = succeeds([&] {
    Request request = make_request(Call::release, {.block_size = block_size});
    std::ranges::remove_copy(slots, std::back_inserter(request.slots), no_slot);
    if (!request.slots.empty()) {
      outbox_.push_back(encode(request));
    }
  });
  if (!is_queued) {
    fail(ErrorCode::transport, "this process had no memory for a message to it");
  }
  send_outbox();
}

// If the server has closed, the reader finds that out, after what the server said last.
void Connection::send_outbox() noexcept {
  for (; !outbox_.empty(); outbox_.pop_front()) {
    const int error = is_broken_ ? EPIPE : send_packet(socket_, outbox_.front(), {}, MSG_DONTWAIT);
    if (error == EAGAIN) {
      has_chores_.notify_one();
      return;
    }
    if (error != 0 && error != EPIPE && error != ECONNRESET) {
      fail(ErrorCode::transport, "the system refused a message to it");
    }
  }
}

void Connection::require_server() const {
  if (is_broken_) {
    throw failure_ ? *failure_ : ServerAway(ErrorCode::transport, title_ + " has gone");
  }
  if (silence_ >= patience_) {
    throw ServerAway(ErrorCode::transport, title_ + " does not answer; is it stopped?");
  }
}

// The check for an interrupt may make calls of its own, so it runs while this thread is no reader.
// It comes last, since the caller then looks at what has changed while the mutex was free.
void Connection::wait_a_moment(Lock& lock) {
  if (has_ended_calls_) {
    throw Error(ErrorCode::invalid_argument, "the block store is closed");
  }
  require_server();
  if (has_reader_) {
    has_read_.wait_for(lock, tick_);
  } else {
    read(lock, tick_);
  }
  interruptibly::check_unlocked(lock);
}

void Connection::read(Lock& lock, Clock::duration longest) noexcept {
  has_reader_ = true;
  pollfd watched{socket_.descriptor(), static_cast<short>(POLLIN | (outbox_.empty() ? 0 : POLLOUT)),
                 0};
  const Clock::time_point began = Clock::now();
  const Clock::time_point sleep_from = last_call_ + longest_spin;
  unlocked(lock, [&] { await_event(watched, sleep_from, longest); });
  try {
    if ((watched.revents & ~POLLOUT) != 0) {
      receive_one();
    } else {
      // Time for which this process was itself stopped says nothing of the server.
      note_silence(std::min(Clock::now() - began, longest));
    }
  } catch (const std::exception& error) {
    is_refused_ = !memory_;
    const auto* const reason = dynamic_cast<const Error*>(&error);
    fail(reason != nullptr ? reason->code() : ErrorCode::invalid_configuration, error.what());
  }
  send_outbox();
  has_reader_ = false;
  has_read_.notify_all();
}

void Connection::receive_one() {
  Packet packet;
  const int error = receive_packet(socket_, room_, 1, MSG_DONTWAIT, packet);
  if (error == EAGAIN || error == ECONNRESET || is_broken_) {  // its last messages follow a reset
    return;
  }
  if (error != 0) {
    throw system_error(ErrorCode::transport, "cannot receive from it", error);
  }
  if (packet.bytes.empty()) {
    fail(ErrorCode::transport, "it has closed the connection");
    return;
  }
  silence_ = {};
  Reply reply = decode_reply(packet.bytes);
  if (memory_) {
    deliver(std::move(reply));
    return;
  }
  throw_error_of(reply);
  if (reply.id != 0 || packet.files.size() != 1) {
    throw ProtocolError("it sent no greeting");
  }
  memory_ = std::make_shared<MappedMemory>(
      std::move(packet.files.front()),
      reply.pin_for >= 0 ? std::optional(reply.pin_for) : std::nullopt);
}

void Connection::deliver(Reply reply) {
  const auto found = pending_.find(reply.id);
  if (found == pending_.end() || found->second.reply) {
    throw ProtocolError("it answered a call that was not made");
  }
  if (found->second.is_abandoned) {
    pending_.erase(found);
    queue_release(reply.block_size, reply.slots);
  } else {
    found->second.reply = std::move(reply);
  }
}

// A call may wait long for a disk. The ping tells that from a server that is stopped.
void Connection::note_silence(Clock::duration time) {
  const Clock::duration before = std::exchange(silence_, silence_ + time);
  if (before < patience_ / 5 && silence_ >= patience_ / 5) {
    Request ping = make_request(Call::ping);
    start(ping).is_abandoned = true;
    has_chores_.notify_one();
  }
}

void Connection::fail(ErrorCode code, const char* reason) noexcept {
  if (!std::exchange(is_broken_, true)) {
    succeeds([&] { failure_.emplace(code, title_ + " cannot be used: " + reason); });
    has_chores_.notify_one();
  }
}

bool Connection::needs_tending() const noexcept {
  return !outbox_.empty() ||
         std::ranges::any_of(pending_, [](const auto& entry) { return entry.second.is_abandoned; });
}

void Connection::tend() noexcept {
  Lock lock(mutex_);
  while (!is_broken_) {
    const bool has_chores = has_chores_.wait_for(lock, idle_check_interval,
                                                 [&] { return is_broken_ || needs_tending(); });
    if (has_reader_) {
      has_read_.wait_for(lock, tick_);
    } else if (!is_broken_) {
      read(lock, has_chores ? tick_ : Clock::duration());
    }
  }
  // Unmapping may wait for a device, so it is done here, and without the mutex.
  const std::shared_ptr<MappedMemory> memory = std::move(memory_);
  lock.unlock();
}

}  // namespace tenure::server
