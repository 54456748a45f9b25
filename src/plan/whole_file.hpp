// Small files, read and written in one go. Every failure is an `Error` that names the path.
#pragma once

#include <string>
#include <string_view>

namespace tenure::plan {

std::string read_whole_file(const std::string& path);

// A regular file is replaced at once, so a failure leaves the old one. A device or a pipe is
// written to.
void replace_whole_file(const std::string& path, std::string_view bytes);

}  // namespace tenure::plan
