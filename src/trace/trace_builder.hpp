// What every reader does: pairs frees with allocations, and picks a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "trace/trace.hpp"

namespace tenure::trace {

// Far above any real workload, and low enough that no replay's sums can wrap.
inline constexpr std::size_t max_live_bytes = std::size_t{1} << 56;

class TraceBuilder {
 public:
  enum class Outcome { done, key_in_use, too_large };

  // A key names a block while it is live: an address, usually. Size 0 makes no event.
  Outcome allocate(std::uint64_t key, std::size_t size, Stream stream, Origin origin = {});

  // False if no live block has the key. Without a stream, it is freed on the one that allocated it.
  bool free(std::uint64_t key, std::optional<Stream> stream = {});
  bool use(std::uint64_t key, Stream stream);

  void refuse(std::size_t size) noexcept;

  std::size_t allocations() const noexcept { return trace_.sizes.size(); }
  std::size_t events() const noexcept { return trace_.events.size(); }
  Trace finish() &&;

 private:
  struct Live {
    std::optional<BlockId> block;  // none for size 0
    Stream stream;
  };

  Trace trace_;
  std::unordered_map<std::uint64_t, Live> live_;
  std::size_t live_bytes_ = 0;
};

// How much a file has on each device that it has anything on.
using DeviceWeights = std::map<int, std::size_t>;

// Sets `device` and `other_devices`: the wanted device, or else the one with most. False if the
// file has nothing on the wanted one.
bool choose_device(const DeviceWeights& weights, std::optional<int> wanted, Trace& trace);

std::string no_such_device(const DeviceWeights& weights, int wanted);

}  // namespace tenure::trace
