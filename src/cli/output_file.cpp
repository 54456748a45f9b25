#include "cli/output_file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/text.hpp"
#include "base/whole_file.hpp"
#include "tenure/error.hpp"

namespace tenure::cli {
namespace {

Error cannot_write(std::string_view option, const std::string& path, const std::string& reason) {
  return {ErrorCode::io, std::string(option) + ": cannot write " + quote(path) + ": " + reason};
}

}  // namespace

void check_output(std::string_view option, const std::string& path, const std::string& input) {
  if (path == "-") {
    throw cannot_write(option, path, "standard output is for the report, so name a file");
  }
  struct stat target {};
  struct stat source {};
  const bool exists = ::stat(path.c_str(), &target) == 0;
  const int found = input == "-" ? ::fstat(STDIN_FILENO, &source) : ::stat(input.c_str(), &source);
  if (exists && found == 0 && S_ISREG(target.st_mode) && target.st_dev == source.st_dev &&
      target.st_ino == source.st_ino) {
    throw cannot_write(option, path, "it is the input");
  }
  if (path.empty() || (exists && S_ISDIR(target.st_mode))) {
    throw cannot_write(option, path, "it is not the name of a file");
  }
  const std::string folder = std::filesystem::path(path).parent_path() / ".";
  if (::access((exists ? path : folder).c_str(), W_OK) != 0) {
    throw cannot_write(option, path, std::generic_category().message(errno));
  }
}

void write_output(std::string_view option, const std::string& path, std::string_view content) {
  if (const int error = try_replace_file(path, content); error != 0) {
    throw cannot_write(option, path, std::generic_category().message(error));
  }
}

}  // namespace tenure::cli
