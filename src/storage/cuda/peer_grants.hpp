// The peers that were granted a device's mapped memory on request, and the mappings that the next
// one must be granted. Enabling peer access covers only plain allocations.
//
// A mapping is added before it is granted to `peers()`, and removed before it is unmapped. So a new
// peer misses no mapping, and is granted none that has gone. Thread-safe, and never destroyed.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <vector>

#include "storage/cuda/gpu.hpp"

namespace tenure::cuda {

// Without NVSwitch a device can have no more at once, whatever cuDeviceCanAccessPeer says.
inline constexpr std::size_t max_peers_without_switch = 8;

// The other devices that are capable of accessing this one's memory.
std::vector<int> capable_peers(const Gpu& gpu);

// Lets `peer` access the plain allocations of `gpu`. It makes a context on both.
void enable_plain_access(const Gpu& peer, const Gpu& gpu);

class PeerGrants {
 public:
  static PeerGrants& of(const Gpu& gpu);

  void add_mapping(Address address, std::size_t size);
  void remove_mappings(Address address, std::size_t size) noexcept;

  std::vector<int> peers() const;

  // If it throws, `peer` may have some of the mappings, and is not granted new ones.
  void add_peer(int peer);

 private:
  const Gpu* gpu_ = nullptr;
  mutable std::mutex mutex_;  // held across driver calls, so not a `Lock`, which a fork waits for
  std::map<Address, std::size_t> mappings_;
  std::vector<int> peers_;
};

}  // namespace tenure::cuda
