// The part of NIXL's C interface that Tenure uses, loaded from its wheel, which has no headers for
// it. The declarations follow src/bindings/rust/wrapper.h in NIXL's repository. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace tenure::remote::nixl {

using Handle = void*;

inline constexpr int success = 0;
inline constexpr int in_progress = 1;

// Releases differ in the width of the port. With these three 0, they all read it the same.
struct Config {
  bool progress_thread = true;
  bool listener_thread = false;  // it would bind every interface
  int port = 0;
  int thread_sync = 0;
  unsigned workers = 0;
  std::uint64_t progress_delay_us = 100'000;  // the longest sleep; with 0 it would spin
  std::uint64_t listener_delay_us = 100'000;
  bool telemetry = false;
};

#define TENURE_NIXL_FUNCTIONS(X)                                                         \
  X(create_configured_agent, const char*, const Config*, Handle*)                        \
  X(destroy_agent, Handle)                                                               \
  X(create_params, Handle*)                                                              \
  X(params_add, Handle, const char*, const char*)                                        \
  X(destroy_params, Handle)                                                              \
  X(create_backend, Handle, const char*, Handle, Handle*)                                \
  X(destroy_backend, Handle)                                                             \
  X(get_local_md, Handle, void**, std::size_t*)                                          \
  X(load_remote_md, Handle, const void*, std::size_t, char**)                            \
  X(create_reg_dlist, int, Handle*)                                                      \
  X(reg_dlist_add_desc, Handle, std::uintptr_t, std::size_t, std::uint64_t, const void*, \
    std::size_t)                                                                         \
  X(destroy_reg_dlist, Handle)                                                           \
  X(register_mem, Handle, Handle, Handle)                                                \
  X(deregister_mem, Handle, Handle, Handle)                                              \
  X(create_xfer_dlist, int, Handle*)                                                     \
  X(xfer_dlist_add_desc, Handle, std::uintptr_t, std::size_t, std::uint64_t)             \
  X(destroy_xfer_dlist, Handle)                                                          \
  X(create_opt_args, Handle*)                                                            \
  X(opt_args_set_notif_msg, Handle, const void*, std::size_t)                            \
  X(opt_args_set_has_notif, Handle, bool)                                                \
  X(destroy_opt_args, Handle)                                                            \
  X(create_xfer_req, Handle, int, Handle, Handle, const char*, Handle*, Handle)          \
  X(post_xfer_req, Handle, Handle, Handle)                                               \
  X(get_xfer_status, Handle, Handle)                                                     \
  X(release_xfer_req, Handle, Handle)                                                    \
  X(destroy_xfer_req, Handle)                                                            \
  X(gen_notif, Handle, const char*, const void*, std::size_t, Handle)                    \
  X(create_notif_map, Handle*)                                                           \
  X(get_notifs, Handle, Handle, Handle)                                                  \
  X(notif_map_size, Handle, std::size_t*)                                                \
  X(notif_map_get_agent_at, Handle, std::size_t, const char**)                           \
  X(notif_map_get_notifs_size, Handle, const char*, std::size_t*)                        \
  X(notif_map_get_notif, Handle, const char*, std::size_t, const void**, std::size_t*)   \
  X(destroy_notif_map, Handle)

struct Api {
  // From the file or the wheel's folder that `path` names, or else from where docs/remote.md says.
  // Throws `transport`, saying what to install.
  static Api load(const std::string& path);

#define TENURE_NIXL_MEMBER(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  TENURE_NIXL_FUNCTIONS(TENURE_NIXL_MEMBER)
#undef TENURE_NIXL_MEMBER
};

}  // namespace tenure::remote::nixl
