#include "os/memory.hpp"

#include <fcntl.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <span>
#include <string_view>

#include <climits>

#include "os/file.hpp"

namespace tenure {
namespace {

// Allocators ask when the heap may be full, so nothing here uses it. Empty if it cannot be read.
std::string_view read_kernel_file(const char* path, std::span<char> buffer) noexcept {
  const File file(::open(path, O_RDONLY | O_CLOEXEC));
  const ssize_t size = file ? ::read(file.descriptor(), buffer.data(), buffer.size()) : 0;
  return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

std::string_view take_until(std::string_view& text, char separator) noexcept {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(front.size() + 1, text.size()));
  return front;
}

// "max", or a file that is missing, sets no limit.
std::size_t limit_in(std::string_view text) noexcept {
  std::size_t limit = unlimited;
  std::from_chars(text.data(), text.data() + text.size(), limit);
  return limit;
}

// A container sees its own cgroup at the root, where the path may name no folder.
void lower_to_cgroup(std::size_t& limit, const char* root, const char* hierarchy,
                     std::string_view path, const char* name) noexcept {
  for (;; path = path.substr(0, path.rfind('/'))) {
    std::array<char, PATH_MAX> file{};
    std::array<char, 32> text{};
    if (std::snprintf(file.data(), file.size(), "%s%s%.*s/%s", root, hierarchy,
                      static_cast<int>(path.size()), path.data(), name) > 0) {
      limit = std::min(limit, limit_in(read_kernel_file(file.data(), text)));
    }
    if (path.find('/') == std::string_view::npos) {
      return;
    }
  }
}

MemoryLimits measure_machine_memory() noexcept {
  std::size_t physical = TiB;  // if a sandbox hides it, leave the refusing to the kernel
  std::size_t swap = 0;
  if (struct sysinfo info{}; ::sysinfo(&info) == 0) {
    physical = info.totalram * info.mem_unit;
    swap = info.totalswap * info.mem_unit;
  }
  const MemoryLimits limits = cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup");
  physical = std::min({physical, limits.physical, limits.both});
  swap = std::min(swap, limits.swap);
  return {physical, swap, std::min(physical + swap, limits.both)};
}

}  // namespace

MemoryLimits cgroup_limits(const char* membership, const char* root) noexcept {
  MemoryLimits limits;
  std::array<char, 8 * KiB> buffer{};
  for (std::string_view lines = read_kernel_file(membership, buffer); !lines.empty();) {
    std::string_view path = take_until(lines, '\n');  // "4:memory:/job", or "0::/job" in version 2
    take_until(path, ':');
    const std::string_view controllers = take_until(path, ':');
    if (controllers.empty()) {
      lower_to_cgroup(limits.physical, root, "", path, "memory.max");
      lower_to_cgroup(limits.swap, root, "", path, "memory.swap.max");
    } else if (controllers.find("memory") != std::string_view::npos) {
      lower_to_cgroup(limits.physical, root, "/memory", path, "memory.limit_in_bytes");
      lower_to_cgroup(limits.both, root, "/memory", path, "memory.memsw.limit_in_bytes");
    }
  }
  return limits;
}

std::size_t machine_memory() noexcept {
  using Clock = std::chrono::steady_clock;
  static constinit std::atomic<Clock::time_point> stale_from{Clock::time_point::min()};
  static constinit std::atomic<std::size_t> bytes{0};
  if (const Clock::time_point now = Clock::now(); now >= stale_from.load()) {
    bytes = measure_machine_memory().both;
    stale_from = now + std::chrono::seconds(1);
  }
  return bytes;
}

std::size_t physical_memory() noexcept {
  return measure_machine_memory().physical;
}

}  // namespace tenure
