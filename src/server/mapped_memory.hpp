// A server's shared memory, as one client sees it. Its views keep their mappings. Thread-safe.
#pragma once

#include <mutex>
#include <optional>

#include "os/uninherited_file.hpp"
#include "tenure/storage.hpp"

namespace tenure::server {

class MappedMemory {
 public:
  // Throws as `map_shared_memory` does.
  MappedMemory(UninheritedFile file, std::optional<int> pin_for);

  // As `shm`, which takes no call to a driver. Transfers pin the parts of it that they use.
  const View& plain() const noexcept { return plain_; }

  // For leases and drafts. If the server's tier is `pinned` and this process has that device, it is
  // a second mapping, which is pinned whole at the first call. Otherwise it is the plain one.
  const View& for_holds();

 private:
  const UninheritedFile file_;
  const View plain_;
  const std::optional<int> pin_for_;
  std::once_flag pinned_once_;
  View for_holds_;
};

}  // namespace tenure::server
