#include "os/module.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <vector>

#include <climits>

#include "os/library.hpp"

namespace tenure {
namespace {

constexpr char landmark = 0;  // an address in whichever file holds this code

// Only absolute paths, so that what is loaded does not depend on the working directory.
std::vector<std::string> module_folders() {
  Dl_info info{};
  void* map = nullptr;
  std::array<char, PATH_MAX> path{};
  if (::dladdr1(&landmark, &info, &map, RTLD_DL_LINKMAP) == 0) {
    return {};
  }
  if (static_cast<link_map*>(map)->l_name[0] != '\0') {
    if (::dlinfo(map, RTLD_DI_ORIGIN, path.data()) != 0) {
      return {};
    }
    return {path.data()};
  }
  // This code is linked into the program itself.
  if (::readlink("/proc/self/exe", path.data(), path.size() - 1) <= 0) {
    return {};
  }
  const std::string program = path.data();
  const std::string folder = program.substr(0, program.rfind('/'));
  return {folder, folder + "/../lib"};
}

}  // namespace

const void* try_load_module(const char* file, const char* symbol, std::string& reason) {
  reason = "the folder of libtenure is unknown";
  for (const std::string& folder : module_folders()) {
    if (const auto library = Library::try_open(folder + "/" + file, reason)) {
      reason = "it is from another version of Tenure";
      return library->symbol(symbol);
    }
  }
  return nullptr;
}

}  // namespace tenure
