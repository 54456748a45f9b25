// The names of the traces of `tenure run --record OUT`.
//
// While the program runs, each allocator of each process writes a file of its own beside OUT. Only
// at the end is it known which of them the user meant.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/run_report.hpp"

namespace tenure::cli {

// OUT as an absolute pattern. Throws if no trace could be written there, or if it is a file of
// another kind or one that `command` names.
std::string checked_output(const std::string& pattern, std::span<char*> command);

// Adds to each finished trace what is known only at the end: whether the program failed, and how
// much memory its process took.
void add_notes(const std::vector<Use>& uses, bool failed);

// Renames the trace that matters most to its target, and removes those that do not matter. Returns
// what went wrong.
std::vector<std::string> name_traces(std::vector<Use>& uses);

}  // namespace tenure::cli
