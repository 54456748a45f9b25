// Sources of ordinary memory. Their storages start zeroed and are aligned to 4,096 bytes.
//
// As with malloc, a page takes physical memory when it is first touched, and a single request for
// more than the machine has is refused. In a container, the machine has what its cgroup allows.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "tenure/source.hpp"

namespace tenure {

struct HostOptions {
  // The most that it hands out. By default four times the machine's memory and swap.
  std::optional<std::size_t> capacity{};

  // Its pages then come from that node only. One that the kernel refuses is an error on opening.
  std::optional<int> numa_node{};

  // Transparent huge pages, for `host` memory that will be written densely. With them, writing one
  // byte takes 2 MiB.
  bool huge_pages = false;
};

// Private memory. A forked child gets its own copy. It cannot be mapped twice, so a pool on it does
// not stitch.
TENURE_API std::shared_ptr<Source> host_source(HostOptions options = {});

// Memory in an anonymous file, which a pool can stitch. A forked child shares the bytes with its
// parent, so it cannot allocate from a source or a pool that it inherited.
TENURE_API std::shared_ptr<Source> shm_source(HostOptions options = {});

}  // namespace tenure
