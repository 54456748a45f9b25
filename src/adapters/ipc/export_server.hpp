// The thread that exports this process's mappings to the receivers of its handles, and the call
// that asks it. Thread-safe.
//
// It keeps no state: it exports what is mapped when it is asked, and closes each descriptor once it
// is sent. So handles that are never opened cost nothing, and pools release pages as usual.
#pragma once

#include <cstdint>
#include <thread>
#include <vector>

#include "adapters/ipc/local_socket.hpp"
#include "adapters/ipc/shared_range.hpp"

namespace tenure::adapters {

struct ExportedMapping {
  DriverMapping mapping;
  UninheritedFile file;
};

class ExportServer {
 public:
  // Starts it on the first call. It stops at exit, before the driver does.
  static ExportServer& get();

  std::uint64_t id() const noexcept { return socket_.id(); }

 private:
  ExportServer();
  void stop() noexcept;

  const std::uint32_t fork_depth_;
  LocalServer socket_;
  std::thread thread_;
};

// The first few mappings from `start` to the end of the range, as the sender has them now. It is
// empty if nothing is mapped at `start`.
std::vector<ExportedMapping> request_exports(const SharedRange& range, Address start);

}  // namespace tenure::adapters
