// A file that a command writes. What was there stays until all of the new content is written.
#pragma once

#include <string>
#include <string_view>

namespace tenure::cli {

// To be called before long work. Throws if `path` is the file `input`, or plainly cannot be
// written. Errors start with `option`.
void check_output(std::string_view option, const std::string& path, const std::string& input);

// A pipe or a device is written in place, and a link is followed.
void write_output(std::string_view option, const std::string& path, std::string_view content);

}  // namespace tenure::cli
