// The driver's interface. The linkage is C, so the namespace is not part of the exported names.
#pragma once

#include "cuda_functions.hpp"
#include "cuda_types.hpp"

namespace stand_in {

#define STAND_IN_DECLARE(name, parameters) \
  extern "C" __attribute__((visibility("default"))) CUresult name parameters;
STAND_IN_FUNCTIONS(STAND_IN_DECLARE)
#undef STAND_IN_DECLARE

}  // namespace stand_in
