#include "storage/remote/nixl_api.hpp"

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/home.hpp"
#include "base/text.hpp"
#include "os/library.hpp"
#include "tenure/error.hpp"

namespace tenure::remote::nixl {
namespace {

namespace fs = std::filesystem;

constexpr const char* library_name = "libnixl_capi.so";

void look_in_packages(const fs::path& folder, std::vector<fs::path>& found) {
  for (const char* libraries : {".nixl_cu13.mesonpy.libs", ".nixl_cu12.mesonpy.libs", "."}) {
    std::error_code ignored;
    if (fs::is_regular_file(folder / libraries / library_name, ignored)) {
      found.push_back(fs::absolute(folder / libraries / library_name, ignored));
    }
  }
}

// The Python environment that Tenure's own wheel is in, if it is, and the active ones.
std::vector<fs::path> usual_places() {
  std::vector<fs::path> found;
  if (Dl_info own{}; ::dladdr(library_name, &own) != 0 && own.dli_fname[0] == '/') {
    const fs::path package = fs::path(own.dli_fname).lexically_normal().parent_path().parent_path();
    if (package.filename() == "tenure") {
      look_in_packages(package.parent_path(), found);
    }
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const char* prefix = std::getenv(variable); prefix != nullptr && prefix[0] == '/') {
      std::error_code ignored;
      for (const auto& entry : fs::directory_iterator(fs::path(prefix) / "lib", ignored)) {
        if (entry.path().filename().string().starts_with("python3")) {
          look_in_packages(entry.path() / "site-packages", found);
        }
      }
    }
  }
  found.emplace_back(library_name);
  return found;
}

Library open_library(std::string path) {
  if (const char* named = std::getenv("TENURE_NIXL"); path.empty() && named != nullptr) {
    path = named;
  }
  path = expand_home(path);
  std::vector<fs::path> candidates;
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    look_in_packages(path, candidates);
  } else {
    candidates = path.empty() ? usual_places() : std::vector{fs::absolute(path, ignored)};
  }
  std::string first_reason;
  for (const fs::path& candidate : candidates) {
    std::string reason;
    if (const std::optional<Library> library = Library::try_open(candidate, reason)) {
      return *library;
    }
    first_reason = first_reason.empty() ? reason : first_reason;
  }
  throw Error(
      ErrorCode::transport,
      "NIXL cannot be loaded (" +
          (candidates.empty() ? quote(path) + " has no wheel of it" : first_reason) +
          "); pip install nixl-cu12 or nixl-cu13, and set TENURE_NIXL to its site-packages");
}

template <typename Function>
void bind_function(const Library& library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(library.symbol(name));
  if (function == nullptr) {
    throw Error(ErrorCode::transport,
                std::string("this NIXL has no ") + name + "; install version 1.5 or later");
  }
}

}  // namespace

Api Api::load(const std::string& path) {
  const Library library = open_library(path);
  // The wheel has a libnl of its own, and yet loads the system's libibverbs, whose libnl then binds
  // to the wheel's and crashes the program as it exits. Loaded first, it binds to itself.
  std::string ignored;
  Library::try_open("libibverbs.so.1", ignored);
  Api api;
#define TENURE_NIXL_BIND(name, ...) bind_function(library, "nixl_capi_" #name, api.name);
  TENURE_NIXL_FUNCTIONS(TENURE_NIXL_BIND)
#undef TENURE_NIXL_BIND
  return api;
}

}  // namespace tenure::remote::nixl
