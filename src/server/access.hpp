// Who may be at the other end of a server's socket. Root always may, since it can read any
// process's memory anyway. Thread-safe.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "os/packets.hpp"

namespace tenure::server {

// Each takes a name or a number, and throws `invalid_configuration` for an unknown name.
uid_t find_user(const std::string& name);
gid_t find_group(const std::string& name);

// Whether the peer is this process's user or root.
bool is_own_user(const ucred& peer) noexcept;

// Whether the group was one of the peer's when it connected.
bool is_in_group(const UninheritedFile& socket, const ucred& peer, gid_t group);

// The path made absolute, so that it outlasts a change of folder. Throws `invalid_configuration`
// if no socket can have it.
std::string checked_socket_path(const std::string& path);

}  // namespace tenure::server
