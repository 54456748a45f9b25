// Defines a function that clients must be able to link to or look up, and that fails by name when
// it is called. The definition is weak, so a real one in another file replaces it.
#pragma once

#include "control.h"

#define STAND_IN_MISSING(name)                                         \
  extern "C" __attribute__((weak, visibility("default"))) int name() { \
    return stand_in_report_missing(#name);                             \
  }
