#include "storage/cuda/peer_grants.hpp"

#include <algorithm>

namespace tenure::cuda {

std::vector<int> capable_peers(const Gpu& gpu) {
  std::vector<int> peers;
  for (int index = 0; index < gpu.driver().device_count(); ++index) {
    if (index != gpu.index() && Gpu::at(index).can_access(gpu)) {
      peers.push_back(index);
    }
  }
  return peers;
}

void enable_plain_access(const Gpu& peer, const Gpu& gpu) {
  const Driver& driver = gpu.driver();
  const Scope scope = peer.enter();
  driver.call_unless(error_peer_access_already_enabled, driver.cuCtxEnablePeerAccess, gpu.context(),
                     0U);
}

PeerGrants& PeerGrants::of(const Gpu& gpu) {
  static auto* const all = [&] {
    auto* grants = new std::vector<PeerGrants>(gpu.driver().device_count());
    for (int index = 0; PeerGrants & each : *grants) {
      each.gpu_ = &Gpu::at(index++);
    }
    return grants;
  }();
  return (*all)[gpu.index()];
}

void PeerGrants::add_mapping(Address address, std::size_t size) {
  const std::lock_guard guard(mutex_);
  mappings_[address] = size;
}

void PeerGrants::remove_mappings(Address address, std::size_t size) noexcept {
  if (gpu_->driver().usable()) {  // a forked child may have inherited the mutex locked
    const std::lock_guard guard(mutex_);
    mappings_.erase(mappings_.lower_bound(address), mappings_.lower_bound(address + size));
  }
}

std::vector<int> PeerGrants::peers() const {
  const std::lock_guard guard(mutex_);
  return peers_;
}

void PeerGrants::add_peer(int peer) {
  const Driver& driver = gpu_->driver();
  const Scope scope = gpu_->enter();
  const std::lock_guard guard(mutex_);
  if (std::ranges::count(peers_, peer) != 0) {
    return;
  }
  const Access access{.location = {.id = peer}};
  for (const auto& [address, size] : mappings_) {
    // Most pools grant their peers up front, and granting again may wait for the device.
    unsigned long long flags = 0;
    driver.call_unless(error_not_supported, driver.cuMemGetAccess, &flags, &access.location,
                       address);
    if (flags == 0) {
      driver.call(driver.cuMemSetAccess, address, size, &access, 1UL);
    }
  }
  peers_.push_back(peer);
}

}  // namespace tenure::cuda
