// CUDA memory. The driver is loaded when one of these is first called, so the library builds with
// no toolkit and runs with no GPU; there they throw `driver`, and say why.
//
// Tenure works in each device's primary context, which the CUDA runtime uses too, and leaves the
// caller's current context as it was. The contents of new memory are unspecified. A storage waits
// for its device before it is freed. After `fork`, the child of a process that used CUDA gets
// `not_accessible`, and may destroy what it inherited.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenure/source.hpp"

namespace tenure {

struct CudaOptions {
  int device = 0;
  std::optional<std::size_t> capacity{};  // by default, all that there is

  // For device memory only.
  bool virtual_memory = true;  // off: one plain allocation for each storage, and no stitching
  bool peers = false;          // every device that can address it may
};

TENURE_API std::shared_ptr<Source> cuda_source(CudaOptions options = {});

// Managed memory, which the host can address too.
TENURE_API std::shared_ptr<Source> unified_source(CudaOptions options = {});

// Page-locked host memory, on the device's NUMA node if its PCI address tells which that is.
TENURE_API std::shared_ptr<Source> pinned_source(CudaOptions options = {});

struct CudaDeviceInfo {
  std::string name;
  std::size_t memory = 0;
  bool virtual_memory = false;
  bool unified_memory = false;
  std::optional<int> numa_node;
};

// By index. It makes no context.
TENURE_API std::vector<CudaDeviceInfo> cuda_devices();

}  // namespace tenure
