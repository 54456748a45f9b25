// One device's reserved memory as the segments of a PyTorch snapshot. Not thread-safe.
//
// The device's pool appears as expandable segments, and so does all that private pools take from
// it. The pool reports no changes, so they are found by comparing its regions with those seen last.
// PyTorch's viewer replays a history backwards from the final segments, and needs each block to lie
// in a segment at every moment.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "adapters/device_allocator.hpp"
#include "adapters/torch_cuda_api.hpp"
#include "ranges/interval_map.hpp"

namespace tenure::adapters {

class SegmentMap {
 public:
  // Gets each change, with no device and no context.
  using Listener = std::function<void(TorchEvent)>;

  explicit SegmentMap(DeviceAllocator& allocator) noexcept : allocator_(allocator) {}

  // A live block in none of the pool's regions, as under any other policy, counts as a segment
  // until `update` is next given all live blocks.
  void update(const Listener& listener) { update_covering({}, listener); }
  void update(std::span<const Range> live_blocks, const Listener& listener);

  // Updates only if the driver has been called since, or the new block lies in no segment.
  void cover(Range block, const Listener& listener);

  PoolId pool_at(Address address) const;
  std::vector<TorchSegmentInfo> segments() const;  // in order, and without their blocks

 private:
  struct Owner {
    PoolId pool = default_pool;
    Stream stream{};
    bool is_large = true;
    bool is_foreign = false;
    std::int32_t serial = 0;  // which keeps neighbouring leases apart

    friend bool operator==(const Owner&, const Owner&) = default;
  };

  using Map = IntervalMap<Owner>;

  static bool covers(const Map& map, Range block);
  Map survey();
  void update_covering(std::span<const Range> blocks, const Listener& listener);
  void change_to(Map next, const Listener& listener);

  DeviceAllocator& allocator_;
  Map map_;
  Map strays_;
  std::uint64_t driver_calls_ = 0;
};

}  // namespace tenure::adapters
