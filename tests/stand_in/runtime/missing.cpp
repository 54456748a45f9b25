// Every function of cuda_runtime_api.h exists. Those that no other file defines fail by name.
#include "../missing.hpp"

#define X STAND_IN_MISSING
#include "functions.inc"
#undef X

STAND_IN_MISSING(cudaProfilerStart)
STAND_IN_MISSING(cudaProfilerStop)
