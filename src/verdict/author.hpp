// Says whose code a frame is, from its names alone: the files need not exist on this machine.
// docs/replay.md lists the rules.
#pragma once

#include "trace/trace.hpp"

namespace tenure::verdict {

// From the least telling to the most.
enum class Author {
  native,     // compiled code, and the profiler's operators
  runtime,    // Python's standard library, launchers and generated code
  framework,  // PyTorch, NumPy, CuPy and RMM
  package,    // anything else that is installed
  user,
};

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
