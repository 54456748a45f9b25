#include "tenure/tenure.h"

const char* tenure_version(void) {
  return TENURE_VERSION;
}
