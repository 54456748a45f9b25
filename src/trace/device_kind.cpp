#include "trace/device_kind.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "base/text.hpp"

namespace tenure::trace {
namespace {

using enum DeviceKind;
using DeviceSign = std::pair<std::string_view, DeviceKind>;

constexpr auto device_kind_names = std::to_array<DeviceSign>({
    {"cuda", cuda},
    {"cuda_on_windows", cuda_on_windows},
    {"host", host},
    {"pinned", pinned},
    {"rocm", rocm},
    {"npu", npu},
    {"xpu", xpu},
    {"other", other},
});

// In lower case, in the name of a device.
constexpr auto signs_in_devices = std::to_array<DeviceSign>({
    {"amd", rocm},
    {"radeon", rocm},
    {"instinct", rocm},
    {"gfx", rocm},
    {"ascend", npu},
    {"intel", xpu},
});

// In the file or function of a frame.
constexpr auto signs_in_frames = std::to_array<DeviceSign>({
    {"HIPCachingAllocator", rocm},
    {"c10::hip::", rocm},
    {"MasqueradingAsCUDA", rocm},
    {"libtorch_hip", rocm},
    {"libc10_hip", rocm},
    {"libamdhip64", rocm},
    {"/ATen/hip/", rocm},
    {"/ATen/native/hip/", rocm},
    {"torch_npu/", npu},
    {"c10_npu::", npu},
    {"NPUCachingAllocator", npu},
    {"torch/xpu/", xpu},
    {"c10::xpu::", xpu},
    {"XPUCachingAllocator", xpu},
    {"intel_extension_for_pytorch/xpu", xpu},
    {"torch/mtia/", other},
    {"torch_mlu/", other},
    {"torch_musa/", other},
    {"torch_gcu/", other},
    {"habana_frameworks/", other},
});

// CUDA's allocator makes a small block exactly its request, rounded up to 512 bytes. Ascend's adds
// 32 bytes first.
bool pads_requests(const Trace& trace) {
  const auto padded = [](const Segment::Block& block) {
    return block.requested != 0 && block.requested % 512 == 0 &&
           block.size == block.requested + 512;
  };
  return trace.settings && trace.settings->divisions.empty() &&
         std::any_of(trace.segments.begin(), trace.segments.end(), [&](const Segment& segment) {
           return segment.small &&
                  std::any_of(segment.blocks.begin(), segment.blocks.end(), padded);
         });
}

std::optional<DeviceKind> maker_of(const Trace& trace) {
  const std::string name = to_lower(trace.device_name);
  for (const auto& [sign, kind] : signs_in_devices) {
    if (name.find(sign) != name.npos) {
      return kind;
    }
  }
  for (const Frame& frame : trace.frames) {
    for (const auto& [sign, kind] : signs_in_frames) {
      if (frame.file.find(sign) != name.npos || frame.function.find(sign) != name.npos) {
        return kind;
      }
    }
  }
  return pads_requests(trace) ? std::optional(npu) : std::nullopt;
}

}  // namespace

std::string_view name_of(DeviceKind kind) {
  return device_kind_names.at(static_cast<std::size_t>(kind)).first;
}

std::optional<DeviceKind> device_kind_named(std::string_view name) {
  for (const auto& [known, kind] : device_kind_names) {
    if (known == name) {
      return kind;
    }
  }
  return std::nullopt;
}

// The source is the innermost name, which follows the last of the leading parentheses.
DeviceKind device_kind_of_spec(std::string_view spec) {
  const std::string_view names = spec.substr(0, spec.find_first_of(",=)"));
  const auto has = [&](std::string_view source) { return names.find(source) != names.npos; };
  if (has("(host") || has("(cpu") || has("(shm")) {
    return host;
  }
  if (has("(pinned")) {
    return pinned;
  }
  return has("(disk") || has("(file") || has("(s3") || has("(object") ? other : cuda;
}

DeviceKind device_kind_of_type(std::size_t type) {
  constexpr std::size_t cpu_type = 0;
  constexpr std::size_t cuda_type = 1;
  constexpr std::size_t hip_type = 6;
  constexpr std::size_t xpu_type = 12;
  switch (type) {
    case cpu_type:
      return host;
    case cuda_type:
      return cuda;
    case hip_type:
      return rocm;
    case xpu_type:
      return xpu;
    default:
      return other;
  }
}

void recognise_device(Trace& trace) {
  if (trace.device_kind != cuda && trace.device_kind != other) {
    return;
  }
  trace.device_kind = maker_of(trace).value_or(trace.device_kind);
  const auto on_windows = [](const Frame& frame) {
    return frame.file.find("\\torch\\") != std::string::npos;
  };
  if (trace.device_kind == cuda &&
      std::any_of(trace.frames.begin(), trace.frames.end(), on_windows)) {
    trace.device_kind = cuda_on_windows;
  }
}

}  // namespace tenure::trace
