// libFuzzer keeps the input of a run that aborts.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace tenure::test {

inline void require(bool condition, const char* promise) {
  if (!condition) {
    std::fprintf(stderr, "broken: %s\n", promise);
    std::abort();
  }
}

}  // namespace tenure::test
