// A tier in an S3 bucket, which any number of processes and machines share. docs/s3.md has what it
// promises, and its format.
#pragma once

#include "tenure/s3.hpp"
#include "tenure/tiers/tier.hpp"

namespace tenure {

// It has no size and evicts nothing. The store that opens it throws unless it can list the bucket.
// Later failures of the server are misses, which its statistics count as errors. Beside a tier that
// is not shared it never slows a put: it loses the writes that it cannot keep up with.
TENURE_API Tier s3_tier(const S3Options& options);

}  // namespace tenure
