// One GPU's access to another's memory. Thread-safe.
#pragma once

namespace tenure::adapters {

// Afterwards `device` can access all present and future memory of `device_to_access`: its pools,
// its plain allocations and the blocks that it imports. Throws `Error` if the two cannot be peers.
void enable_peer_access(int device, int device_to_access);

// Whether all the devices that are capable of accessing this one can be granted access at once.
bool can_grant_all_peers(int device);

// Whether every device can be granted access to every other.
bool all_are_peers();

}  // namespace tenure::adapters
