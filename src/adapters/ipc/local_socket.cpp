#include "adapters/ipc/local_socket.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <random>
#include <span>

#include "base/text.hpp"
#include "base/undo.hpp"

namespace tenure::adapters {
namespace {

constexpr std::string_view socket_prefix = "/dev/shm/tenure-ipc-";

// The header of one message, with room for its descriptors.
struct Envelope {
  Envelope(void* bytes, std::size_t size) : data{bytes, size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  Envelope(const Envelope&) = delete;

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(LocalMessage::max_files * sizeof(int))> control{};
  msghdr header{};
};

// This and the next return 0 or the error's number.
int send_message(const UninheritedFile& socket, std::string_view bytes,
                 std::span<const UninheritedFile> files, int flags) {
  Envelope envelope(const_cast<char*>(bytes.data()), bytes.size());
  cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(files.size() * sizeof(int));
  envelope.header.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size() * sizeof(int));
  for (std::size_t i = 0; i < files.size(); ++i) {
    const int descriptor = files[i].descriptor();
    std::memcpy(CMSG_DATA(rights) + i * sizeof(int), &descriptor, sizeof(int));
  }
  return error_of(
      [&] { return ::sendmsg(socket.descriptor(), &envelope.header, flags | MSG_NOSIGNAL) < 0; });
}

int receive_message(const UninheritedFile& socket, LocalMessage& message) {
  message.bytes.resize(LocalMessage::max_bytes);
  Envelope envelope(message.bytes.data(), message.bytes.size());
  ssize_t size = 0;
  if (const int error = error_of([&] {
        return (size = ::recvmsg(socket.descriptor(), &envelope.header, MSG_CMSG_CLOEXEC)) < 0;
      })) {
    return error;
  }
  message.bytes.resize(size);
  // Every descriptor gets an owner before anything can throw.
  std::array<File, LocalMessage::max_files> received;
  const cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  const std::size_t count = rights != nullptr ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
  for (std::size_t i = 0; i < count; ++i) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights) + i * sizeof(int), sizeof(int));
    received[i] = File(descriptor);
  }
  message.files.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    message.files.emplace_back(received[i].release());
  }
  return (envelope.header.msg_flags & MSG_CTRUNC) != 0 ? EMFILE : 0;
}

UninheritedFile open_datagram_socket() {
  const int descriptor = ::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) {
    throw system_error(ErrorCode::io, "cannot open a socket", errno);
  }
  return UninheritedFile(descriptor);
}

// Calls `bind` or `connect`, and returns 0 or the error's number.
int attach_socket(decltype(::connect) call, const UninheritedFile& socket,
                  const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return error_of([&] {
    return call(socket.descriptor(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
  });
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
  ucred maker{};
  socklen_t size = sizeof maker;
  return ::getsockopt(client.descriptor(), SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0 &&
         may_share(::geteuid(), maker.uid);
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
        attach_socket(::connect, open_datagram_socket(), path) == ECONNREFUSED) {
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
  send_message(client, message.bytes, message.files, MSG_DONTWAIT);
}

LocalServer::LocalServer()
    : id_(random_server_id()), path_(local_server_path(id_)), socket_(open_datagram_socket()) {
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

  const UninheritedFile socket = open_datagram_socket();
  check(attach_socket(::connect, socket, path));
  std::array<int, 2> ends{};
  check(error_of(
      [&] { return ::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()); }));
  File servers_end(ends[1]);
  const UninheritedFile own_end(ends[0]);
  set_socket_timeout(socket, SO_SNDTIMEO, timeout);
  set_socket_timeout(own_end, SO_RCVTIMEO, timeout);
  check(send_message(socket, request, std::array{UninheritedFile(servers_end.release())}, 0));

  LocalMessage reply;
  check(receive_message(own_end, reply));
  check(reply.bytes.empty() ? ENOMSG : 0);
  return reply;
}

}  // namespace tenure::adapters
