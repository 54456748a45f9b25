// The optional modules that lie beside libtenure, each of which holds one dependency. Thread-safe.
#pragma once

#include <string>

namespace tenure {

// The address of `symbol` in the module `file`, which is never unloaded; or null and the reason.
const void* try_load_module(const char* file, const char* symbol, std::string& reason);

}  // namespace tenure
