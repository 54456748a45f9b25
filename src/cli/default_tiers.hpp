// The tiers that `tenure serve --store default` chooses for this machine.
#pragma once

#include <string>

namespace tenure::cli {

// Spells out `default` and `default(dir=D)`, and returns any other spec as it is.
std::string resolve_default(const std::string& spec);

}  // namespace tenure::cli
