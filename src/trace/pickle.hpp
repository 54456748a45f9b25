// Reads plain data from a Python pickle.
//
// Nothing is ever imported or called: the reader has no code for that, and an opcode that asks for
// it is an error.
#pragma once

#include "trace/document.hpp"
#include "trace/input.hpp"

namespace tenure::trace {

bool is_pickle(Input& input);

// Returns the root.
Value read_pickle(Input& input, Document& document);

}  // namespace tenure::trace
