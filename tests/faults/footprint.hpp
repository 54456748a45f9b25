// What this process holds of each thing that could leak.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <map>

#include "storage/file/folder.hpp"
#include "support/cuda.hpp"

namespace tenure::test {

inline std::int64_t count_mappings() {
  Rings::instance().close_idle();
  const std::string maps = contents_of("/proc/self/maps");
  return std::count(maps.begin(), maps.end(), '\n');
}

// A figure of /proc/self/status, such as "VmRSS:", in bytes.
inline std::int64_t status_bytes(const std::string& name) {
  const std::string status = contents_of("/proc/self/status");
  return std::stoll(status.substr(status.find(name) + name.size())) * 1024;
}

inline std::int64_t count_descriptors() {
  Rings::instance().close_idle();
  return entries_in("/proc/self/fd");
}

inline std::int64_t count_driver_objects() {
  return on_stand_in() ? static_cast<std::int64_t>(STAND_IN(live)(STAND_IN_ALL_RESOURCES)) : 0;
}

inline std::int64_t heap_bytes() {
  const struct mallinfo2 heap = ::mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

}  // namespace tenure::test
