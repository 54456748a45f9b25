#include "os/packets.hpp"

#include <sys/un.h>

#include <array>
#include <cstring>

namespace tenure {
namespace {

static_assert(max_socket_path == sizeof(sockaddr_un::sun_path) - 1);

// The header of one packet, with room for so many descriptors.
struct Envelope {
  Envelope(void* bytes, std::size_t size, std::size_t files) : data{bytes, size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = files != 0 ? CMSG_LEN(files * sizeof(int)) : 0;
  }
  Envelope(const Envelope&) = delete;

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(max_packet_files * sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

UninheritedFile open_unix_socket(int type) {
  const int descriptor = ::socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
  if (descriptor < 0) {
    throw system_error(ErrorCode::io, "cannot open a socket", errno);
  }
  return UninheritedFile(descriptor);
}

int attach_socket(decltype(::connect) call, const UninheritedFile& socket,
                  const std::string& path) {
  if (path.size() > max_socket_path) {
    return ENAMETOOLONG;
  }
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, max_socket_path);
  return error_of([&] {
    return call(socket.descriptor(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
  });
}

std::optional<ucred> peer_of(const UninheritedFile& socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.descriptor(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return std::nullopt;
  }
  return peer;
}

int send_packet(const UninheritedFile& socket, std::string_view bytes,
                std::span<const UninheritedFile> files, int flags) noexcept {
  Envelope envelope(const_cast<char*>(bytes.data()), bytes.size(), files.size());
  if (cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header)) {
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = envelope.header.msg_controllen;
    for (std::size_t i = 0; i < files.size(); ++i) {
      const int descriptor = files[i].descriptor();
      std::memcpy(CMSG_DATA(rights) + i * sizeof(int), &descriptor, sizeof(int));
    }
  }
  return error_of(
      [&] { return ::sendmsg(socket.descriptor(), &envelope.header, flags | MSG_NOSIGNAL) < 0; });
}

int receive_packet(const UninheritedFile& socket, std::span<char> room, std::size_t max_files,
                   int flags, Packet& packet) {
  Envelope envelope(room.data(), room.size(), max_files);
  ssize_t size = 0;
  if (const int error = error_of([&] {
        size = ::recvmsg(socket.descriptor(), &envelope.header, flags | MSG_CMSG_CLOEXEC);
        return size < 0;
      })) {
    return error;
  }
  packet.bytes = {room.data(), static_cast<std::size_t>(size)};
  // Every descriptor gets an owner before anything can throw.
  std::array<File, max_packet_files> received;
  const cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  const std::size_t count = rights != nullptr ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
  for (std::size_t i = 0; i < count; ++i) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights) + i * sizeof(int), sizeof(int));
    received[i] = File(descriptor);
  }
  packet.files.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    packet.files.emplace_back(received[i].release());
  }
  const int cuts = envelope.header.msg_flags;
  return (cuts & MSG_CTRUNC) != 0 ? EMFILE : (cuts & MSG_TRUNC) != 0 ? EMSGSIZE : 0;
}

}  // namespace tenure
