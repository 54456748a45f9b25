#include "trace/trace_builder.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include <fmt/format.h>

namespace tenure::trace {

TraceBuilder::Outcome TraceBuilder::allocate(std::uint64_t key, std::size_t size, Stream stream,
                                             Origin origin) {
  if (size > max_live_bytes - live_bytes_ || allocations() == std::numeric_limits<BlockId>::max()) {
    return Outcome::too_large;
  }
  Live& entry = live_[key];
  if (entry.block) {
    return Outcome::key_in_use;
  }
  if (size != 0) {
    entry = {static_cast<BlockId>(allocations()), stream};
    trace_.events.push_back({Event::Action::allocate, *entry.block, stream});
    trace_.sizes.push_back(size);
    if (origin.tag != 0 || origin.site != 0) {
      trace_.origins.resize(allocations());
      trace_.origins.back() = origin;
    }
    live_bytes_ += size;
    trace_.peak_live_bytes = std::max(trace_.peak_live_bytes, live_bytes_);
  }
  return Outcome::done;
}

bool TraceBuilder::free(std::uint64_t key, std::optional<Stream> stream) {
  const auto entry = live_.find(key);
  if (entry == live_.end()) {
    return false;
  }
  if (const Live& live = entry->second; live.block) {
    trace_.events.push_back({Event::Action::free, *live.block, stream.value_or(live.stream)});
    live_bytes_ -= trace_.sizes[*live.block];
  }
  live_.erase(entry);
  return true;
}

bool TraceBuilder::use(std::uint64_t key, Stream stream) {
  const auto entry = live_.find(key);
  if (entry != live_.end() && entry->second.block) {
    trace_.events.push_back({Event::Action::use, *entry->second.block, stream});
  }
  return entry != live_.end();
}

void TraceBuilder::refuse(std::size_t size) noexcept {
  ++trace_.refused_requests;
  trace_.largest_refused_bytes = std::max(trace_.largest_refused_bytes, size);
}

Trace TraceBuilder::finish() && {
  return std::move(trace_);
}

bool choose_device(const DeviceWeights& weights, std::optional<int> wanted, Trace& trace) {
  if (weights.empty()) {
    return wanted.value_or(0) == 0;
  }
  const auto busiest = std::max_element(weights.begin(), weights.end(),
                                        [](auto& a, auto& b) { return a.second < b.second; });
  trace.device = wanted.value_or(busiest->first);
  for (const auto& [device, weight] : weights) {
    if (device != trace.device) {
      trace.other_devices.push_back(device);
    }
  }
  return weights.contains(trace.device);
}

std::string no_such_device(const DeviceWeights& weights, int wanted) {
  std::vector<int> devices;
  for (const auto& [device, weight] : weights) {
    devices.push_back(device);
  }
  return fmt::format("it has nothing on device {}{}{}", wanted,
                     devices.empty() ? "" : ", only on device ", fmt::join(devices, ", "));
}

}  // namespace tenure::trace
