// Whole messages on Unix sockets, with the descriptors that they carry.
//
// The calls that return an `int` give 0 or the error's number, and none raises SIGPIPE. They are as
// thread-safe as the system calls under them.
#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "os/uninherited_file.hpp"

namespace tenure {

inline constexpr std::size_t max_packet_files = 32;
inline constexpr std::size_t max_socket_path = 107;

// `type` is SOCK_DGRAM or SOCK_SEQPACKET, with any flags. Throws `io`.
UninheritedFile open_unix_socket(int type);

// Calls `bind` or `connect`.
int attach_socket(decltype(::connect) call, const UninheritedFile& socket, const std::string& path);

// Of the process that made the other end, as it was then.
std::optional<ucred> peer_of(const UninheritedFile& socket) noexcept;

int send_packet(const UninheritedFile& socket, std::string_view bytes,
                std::span<const UninheritedFile> files, int flags) noexcept;

struct Packet {
  std::string_view bytes;  // in the caller's room; empty once the peer has closed
  std::vector<UninheritedFile> files;
};

// EMSGSIZE if the bytes did not fit the room, and EMFILE if descriptors were left out: because
// there were more than `max_files`, or because this process has too many.
int receive_packet(const UninheritedFile& socket, std::span<char> room, std::size_t max_files,
                   int flags, Packet& packet);

}  // namespace tenure
