// A shared library loaded at run time. It is never unloaded: drivers do not survive that.
#pragma once

#include <dlfcn.h>

#include <optional>
#include <string>

namespace tenure {

class Library {
 public:
  static std::optional<Library> try_open(const std::string& name, std::string& reason) {
    void* handle = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (handle == nullptr) {
      reason = ::dlerror();
      return std::nullopt;
    }
    return Library(handle);
  }

  // Null if it has none of that name.
  void* symbol(const char* name) const noexcept { return ::dlsym(handle_, name); }

 private:
  explicit Library(void* handle) noexcept : handle_(handle) {}

  void* handle_;
};

}  // namespace tenure
