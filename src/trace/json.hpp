// Reads JSON of any size, by handing over the items of its long list one at a time.
#pragma once

#include <functional>
#include <string_view>

#include "trace/document.hpp"
#include "trace/input.hpp"

namespace tenure::trace {

// Whether `text` starts as a JSON object or array does, and not as "[INFO] ..." does.
bool starts_as_json(std::string_view text);

// Returns the root. The items of the list at `key` in the root, or of a root that is itself a list,
// are offered to `consume`. One for which that returns true is forgotten at once.
Value read_json(Input& input, Document& document, std::string_view key,
                const std::function<bool(Value item)>& consume);

}  // namespace tenure::trace
