// `disk(dir=D, size=N)` as a tier of a block store.
#pragma once

#include "tenure/spec.hpp"
#include "tenure/tiers/disk.hpp"

namespace tenure {

Tier open_disk_tier(const Spec& spec);

}  // namespace tenure
