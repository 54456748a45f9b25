// Copies many pieces of host memory at the speed of one large copy.
#pragma once

#include "core/copy_batch.hpp"

namespace tenure::transfer {

// With `bypass_cache` it uses streaming stores where the processor has them, which do not read the
// target first. They are visible to other threads on return.
void copy_on_host(const CopyBatch& batch, bool bypass_cache) noexcept;

}  // namespace tenure::transfer
