#include "adapters/ipc/local_socket.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <filesystem>
#include <random>

#include "base/text.hpp"
#include "base/undo.hpp"

namespace tenure::adapters {
namespace {

constexpr std::string_view socket_prefix = "/dev/shm/tenure-ipc-";

// Returns 0 or the error's number.
int receive_message(const UninheritedFile& socket, LocalMessage& message) {
  std::array<char, LocalMessage::max_bytes> room{};
  Packet packet;
  const int error = receive_packet(socket, room, LocalMessage::max_files, 0, packet);
  message = {std::string(packet.bytes), std::move(packet.files)};
  return error;
}

void set_socket_timeout(const UninheritedFile& socket, int option,
                        std::chrono::milliseconds timeout) {
  const timeval time{timeout.count() / 1000, timeout.count() % 1000 * 1000};
  ::setsockopt(socket.descriptor(), SOL_SOCKET, option, &time, sizeof time);
}

bool may_share(uid_t server, uid_t client) {
  return client == server || client == 0;
}

bool is_from_this_user(const UninheritedFile& client) {
  const std::optional<ucred> maker = peer_of(client);
  return maker && may_share(::geteuid(), maker->uid);
}

void remove_dead_sockets() {
  constexpr std::time_t grace_seconds = 60;  // a socket refuses while its server is binding it
  for (const auto& entry :
       std::filesystem::directory_iterator(std::filesystem::path(socket_prefix).parent_path())) {
    const std::string& path = entry.path().native();
    struct stat status {};
    if (path.starts_with(socket_prefix) && ::lstat(path.c_str(), &status) == 0 &&
        S_ISSOCK(status.st_mode) && status.st_uid == ::geteuid() &&
        status.st_mtime < std::time(nullptr) - grace_seconds &&
        attach_socket(::connect, open_unix_socket(SOCK_DGRAM), path) == ECONNREFUSED) {
      ::unlink(path.c_str());
    }
  }
}

std::uint64_t random_server_id() {
  std::random_device random;
  return std::uint64_t{random()} << 32 | random();
}

[[noreturn]] void fail_to_ask(const std::string& path, int error) {
  switch (error) {
    case ENOENT:
      throw Error(ErrorCode::transport,
                  "the process that sent it has exited, or does not share /dev/shm with this one");
    case ECONNREFUSED:
    case ECONNRESET:
    case EPIPE:
      throw Error(ErrorCode::transport, "the process that sent it has exited");
    case EACCES:
      throw Error(ErrorCode::transport, "the process that sent it belongs to another user");
    case EAGAIN:
      throw Error(ErrorCode::transport, "the process that sent it does not reply; is it stopped?");
    case ENOMSG:
      throw Error(ErrorCode::transport,
                  "the process that sent it has exited, or has run out of file descriptors");
    default:
      throw system_error(ErrorCode::transport, "cannot ask " + path, error);
  }
}

}  // namespace

void LocalRequest::reply(const LocalMessage& message) const {
  send_packet(client, message.bytes, message.files, MSG_DONTWAIT);
}

LocalServer::LocalServer()
    : id_(random_server_id()),
      path_(local_server_path(id_)),
      socket_(open_unix_socket(SOCK_DGRAM)) {
  succeeds(remove_dead_sockets);
  ::fchmod(socket_.descriptor(), S_IRUSR | S_IWUSR);  // `bind` gives the file this mode
  if (const int error = attach_socket(::bind, socket_, path_)) {
    throw system_error(ErrorCode::io, "cannot create the socket " + path_, error);
  }
}

std::optional<LocalRequest> LocalServer::next() {
  while (true) {
    LocalMessage message;
    const int error = receive_message(socket_, message);
    if (stopped_ || error == EBADF || error == ENOTSOCK) {  // the program may have closed it
      return std::nullopt;
    }
    if (error == 0 && message.files.size() == 1 && is_from_this_user(message.files[0])) {
      return LocalRequest{std::move(message.bytes), std::move(message.files[0])};
    }
  }
}

void LocalServer::stop() noexcept {
  if (!stopped_.exchange(true)) {
    ::unlink(path_.c_str());
    ::shutdown(socket_.descriptor(), SHUT_RDWR);
  }
}

std::string local_server_path(std::uint64_t server) {
  return std::string(socket_prefix) + to_hex(server);
}

LocalMessage ask_local_server(std::uint64_t server, std::string_view request,
                              std::chrono::milliseconds timeout) {
  const std::string path = local_server_path(server);
  const auto check = [&](int error) {
    if (error != 0) {
      fail_to_ask(path, error);
    }
  };
  // Another user could have taken the name of a server that has exited.
  struct stat status {};
  check(error_of([&] { return ::lstat(path.c_str(), &status); }));
  check(may_share(status.st_uid, ::geteuid()) ? 0 : EACCES);

  const UninheritedFile socket = open_unix_socket(SOCK_DGRAM);
  check(attach_socket(::connect, socket, path));
  std::array<int, 2> ends{};
  check(error_of(
      [&] { return ::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()); }));
  File servers_end(ends[1]);
  const UninheritedFile own_end(ends[0]);
  set_socket_timeout(socket, SO_SNDTIMEO, timeout);
  set_socket_timeout(own_end, SO_RCVTIMEO, timeout);
  check(send_packet(socket, request, std::array{UninheritedFile(servers_end.release())}, 0));

  LocalMessage reply;
  check(receive_message(own_end, reply));
  check(reply.bytes.empty() ? ENOMSG : 0);
  return reply;
}

}  // namespace tenure::adapters
