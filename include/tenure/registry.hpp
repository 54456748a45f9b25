// The process's own caches: one for each device, made on first use.
//
// They are never destroyed, so static objects may use them at exit, and nothing calls a driver
// then. Thread-safe, also across fork. A call parses its text, so keep the result.
#pragma once

#include <memory>
#include <string_view>

#include "tenure/cache.hpp"

namespace tenure {

// `device` is the spec of a source: "cpu", "gpu", "cuda:1", "file(path=weights.bin)". Aliases,
// letter case, an index of 0, the order of options and the spelling of their values make no
// difference. A CUDA device serves host-accessible requests from unified memory, and a mapped file
// caches nothing. A forked child gets a new cache wherever it could not use its parent's.
TENURE_API std::shared_ptr<Cache> cache_for(std::string_view device);

}  // namespace tenure
