#include "server/access.hpp"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <vector>

#include "base/text.hpp"
#include "tenure/size.hpp"

namespace tenure::server {
namespace {

template <typename Entry, typename Id, typename Find>
Id find_id(const std::string& kind, const std::string& name, Find find, Id Entry::*field) {
  std::vector<char> room(1 * MiB);  // a group's entry lists all of its members
  Entry entry{};
  Entry* found = nullptr;
  find(name.c_str(), &entry, room.data(), room.size(), &found);
  if (found != nullptr) {
    return entry.*field;
  }
  Id id = 0;
  const auto [end, status] = std::from_chars(name.data(), name.data() + name.size(), id);
  if (status != std::errc{} || end != name.data() + name.size()) {
    throw Error(ErrorCode::invalid_configuration, "there is no " + kind + " " + quote(name));
  }
  return id;
}

}  // namespace

uid_t find_user(const std::string& name) {
  return find_id("user", name, ::getpwnam_r, &passwd::pw_uid);
}

gid_t find_group(const std::string& name) {
  return find_id("group", name, ::getgrnam_r, &group::gr_gid);
}

bool is_own_user(const ucred& peer) noexcept {
  return peer.uid == ::geteuid() || peer.uid == 0;
}

bool is_in_group(const UninheritedFile& socket, const ucred& peer, gid_t group) {
  socklen_t size = 0;
  ::getsockopt(socket.descriptor(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);  // says how many
  std::vector<gid_t> groups(size / sizeof(gid_t));
  return peer.gid == group ||
         (::getsockopt(socket.descriptor(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) == 0 &&
          std::ranges::find(groups, group) != groups.end());
}

std::string checked_socket_path(const std::string& path) {
  if (path.empty() || path.find('\0') != std::string::npos) {
    throw Error(ErrorCode::invalid_configuration, quote(path) + " is not a path for a socket");
  }
  if (path.size() > max_socket_path) {
    throw Error(ErrorCode::invalid_configuration,
                "the socket's path " + quote(path) + " is too long: it has " +
                    std::to_string(path.size()) + " bytes, and Linux allows " +
                    std::to_string(max_socket_path));
  }
  // A relative path is how one reaches a socket in a folder whose own path is too long.
  std::error_code failed;
  const std::string absolute = std::filesystem::absolute(path, failed);
  return failed || absolute.size() > max_socket_path ? path : absolute;
}

}  // namespace tenure::server
