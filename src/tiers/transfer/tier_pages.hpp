// Gets the pages of a tier in host memory ready for copies, as its slots are first used.
//
// What has been done is kept with the tier's storage, so it serves every block size, and is undone
// before the memory goes. Memory that the caller lent to a tier is left as it is. Thread-safe.
#pragma once

#include "tiers/store.hpp"

namespace tenure::transfer {

// Takes the page faults of shared memory in large steps, which is several times as fast.
void populate_slots(const HeldSlots& held);

// Pins pageable or shared memory for the device. False unless all of these slots are pinned.
bool try_pin_slots(const HeldSlots& held, Place device);

}  // namespace tenure::transfer
