// What a trace of PyTorch's profiler says about memory, gathered from its events one at a time.
// Events of no use for that, most of a file, are not kept. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "trace/fields.hpp"
#include "trace/profile_calls.hpp"
#include "trace/trace_builder.hpp"

namespace tenure::trace {

// A large file has millions, so it is kept small.
struct MemoryRecord {
  static constexpr std::int64_t unknown = -1;

  double time = 0;
  std::int64_t bytes = 0;  // negative for a free
  Address address = 0;     // 0 if unknown
  std::int64_t total_allocated = unknown;
  std::int64_t total_reserved = unknown;
  std::uint32_t number = 0;    // the profiler's own
  std::uint32_t sequence = 0;  // in the file
  std::uint32_t thread : 31 = 0;
  bool refused : 1 = false;
  std::uint32_t stack = 0;
};

using MemoryRecords = std::deque<MemoryRecord>;

class Profile {
 public:
  explicit Profile(const Document& document) : fields_(document) {}

  // False if the item is a segment of a snapshot, which is also a list of dicts.
  bool take(Value event);

  std::size_t events() const noexcept { return events_; }

  // Whether any item had the form of a trace event.
  bool is_one() const noexcept { return has_phases_ || !records.empty(); }

  std::map<int, MemoryRecords> records;  // by device
  std::map<int, DeviceKind> kinds;       // likewise
  std::vector<TimedMarker> markers;
  ProfileCalls calls;

 private:
  void take_memory(Value event, bool refused);
  void take_range(Value event, std::string_view name);
  std::uint32_t thread_of(Value event);

  Fields fields_;
  std::size_t events_ = 0;
  bool has_phases_ = false;
  std::map<std::pair<std::int64_t, std::int64_t>, std::uint32_t> threads_;
};

}  // namespace tenure::trace
