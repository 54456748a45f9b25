// Paths as a shell reads them, for those that reach Tenure without passing through one.
#pragma once

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "tenure/error.hpp"

namespace tenure {

// That of this process's user if the name is empty. Empty if there is none.
inline std::string home_of(const std::string& user) {
  const char* const variable = user.empty() ? ::secure_getenv("HOME") : nullptr;
  if (variable != nullptr && *variable != '\0') {
    return variable;
  }
  std::vector<char> room(16384);
  passwd entry{};
  passwd* found = nullptr;
  user.empty() ? ::getpwuid_r(::getuid(), &entry, room.data(), room.size(), &found)
               : ::getpwnam_r(user.c_str(), &entry, room.data(), room.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

// Replaces a leading `~` or `~user`. A name that is no user's stays, as in a shell.
inline std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) {
    return path;
  }
  const std::size_t end = std::min(path.find('/'), path.size());
  const std::string home = home_of(path.substr(1, end - 1));
  if (home.empty() && end == 1) {
    throw Error(ErrorCode::invalid_configuration,
                quote(path) + " needs a home folder, and this user has none; set HOME");
  }
  return home.empty() ? path : home + path.substr(end);
}

}  // namespace tenure
