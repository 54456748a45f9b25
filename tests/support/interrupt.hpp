// Ctrl-C, for a test.
#pragma once

#include "tenure/interrupt.hpp"

namespace tenure::test {

// Whether the call waited long enough to be asked, and then ended as `Interrupted`.
template <typename Call>
bool is_interrupted(Call call) {
  const InterruptScope scope([] { return true; });
  try {
    call();
  } catch (const Interrupted&) {
    return true;
  }
  return false;
}

}  // namespace tenure::test
