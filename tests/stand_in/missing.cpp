// Driver functions that PyTorch insists on finding, although it calls them only for other features.
#include "missing.hpp"

STAND_IN_MISSING(cuMemsetD32Async)
STAND_IN_MISSING(cuStreamWriteValue32_v2)
