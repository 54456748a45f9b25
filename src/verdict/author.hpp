// Says whose code a frame is, from its names alone: the files need not exist on this machine.
// docs/verdict.md lists the rules.
#pragma once

#include "base/frame_author.hpp"
#include "trace/trace.hpp"

namespace tenure::verdict {

using tenure::Author;

Author author_of(const trace::Frame& frame);

// Whether a native frame can be of the user's own C or C++ program.
bool may_be_own_native(const trace::Frame& frame);

// Whether it is in autograd's engine, whose threads have no Python caller.
bool runs_backward(const trace::Frame& frame);

// Whether it is of a backward pass or of an optimizer.
bool trains(const trace::Frame& frame);

// Whether a loop below it runs over layers or parameters, and so is no loop over steps.
bool lies_within_a_step(const trace::Frame& frame);

}  // namespace tenure::verdict
