// Writes what an allocator is asked for to a trace, which `tenure replay` reads. Thread-safe.
//
// The key `record=PATH` of a spec and the variable TENURE_RECORD do the same as `record`. An
// allocator that is not recorded has no wrapper, and so pays nothing. docs/traces.md has the rules
// for file names, forks and processes that are killed.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "tenure/allocator.hpp"

namespace tenure {

// Calls through the result are recorded; its `policy()` is the allocator's. In `path`, %p is the
// process id and %r is $RANK. Throws `io` if the file cannot be written, or exists and is no trace.
// A later failure stops the recording, with one line on standard error, and leaves allocation
// alone.
TENURE_API std::shared_ptr<Allocator> record(std::shared_ptr<Allocator> allocator,
                                             std::string_view path);

// The absolute path of the file that this process writes, or wrote. Empty if there is none.
TENURE_API std::string record_path(const Allocator& allocator);

// Ends the file, as destroying the allocator or leaving the process would; the allocator goes on
// working. Throws `io` if records were lost. Does nothing to an allocator that is not recorded.
TENURE_API void record_finish(Allocator& allocator);

// From now on, the data files that this process maps, such as a model's weights, count as live in
// the trace. Use it on one allocator of host memory. Does nothing to one that is not recorded.
TENURE_API void record_mapped_files(Allocator& allocator);

// Gives the "file:line" of this thread's allocation, or null. The text is copied at once.
using SiteCallback = const char* (*)(void* context);

// For the whole process; null turns sites off. The callback runs on the allocating thread, under no
// lock of the allocator's, and may allocate. A call that has begun can outlast its replacement.
TENURE_API void record_sites(SiteCallback site, void* context = nullptr);

}  // namespace tenure
