// The wrapper behind `record`, with the choices that only a spec needs.
#pragma once

#include <memory>

#include "record/claim.hpp"
#include "tenure/allocator.hpp"

namespace tenure {

// An allocator that is the source of another is called under that one's lock, where the callback
// for sites must not run.
enum class Sites { ask, skip };

std::shared_ptr<Allocator> make_recorder(std::shared_ptr<Allocator> allocator,
                                         Destination destination, Sites sites);

}  // namespace tenure
