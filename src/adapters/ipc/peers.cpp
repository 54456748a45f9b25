#include "adapters/ipc/peers.hpp"

#include <string>
#include <utility>

#include "storage/cuda/peer_grants.hpp"
#include "tenure/cuda.hpp"
#include "tenure/error.hpp"
#include "tenure/virtual_memory.hpp"

namespace tenure::adapters {

void enable_peer_access(int device, int device_to_access) {
  const cuda::Gpu& peer = cuda::Gpu::open(device);
  cuda::Gpu& owner = cuda::Gpu::open(device_to_access);
  if (device == device_to_access) {
    return;
  }
  if (!peer.can_access(owner)) {
    throw Error(ErrorCode::not_accessible, "CUDA device " + std::to_string(device) +
                                               " cannot be a peer of device " +
                                               std::to_string(device_to_access));
  }
  cuda::enable_plain_access(peer, owner);
  owner.note_peers();
  cuda::PeerGrants::of(owner).add_peer(device);
}

bool can_grant_all_peers(int device) {
  if (cuda::capable_peers(cuda::Gpu::at(device)).size() <= cuda::max_peers_without_switch) {
    return true;
  }
  // No attribute says whether there is a switch, so try it with one page.
  const auto memory = cuda_source({.device = device, .peers = true})->try_reserve(1);
  try {
    return memory && memory->try_commit({0, 1});
  } catch (const Error&) {
    return false;
  }
}

// With many devices it does not probe, which would make a context on each.
bool all_are_peers() {
  const int count = cuda::Driver::get().device_count();
  for (int device = 0; device < count; ++device) {
    const std::size_t peers = cuda::capable_peers(cuda::Gpu::at(device)).size();
    if (std::cmp_less(peers + 1, count) || peers > cuda::max_peers_without_switch) {
      return false;
    }
  }
  return true;
}

}  // namespace tenure::adapters
