#include "cli/output_file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "base/text.hpp"
#include "base/undo.hpp"
#include "base/whole_file.hpp"
#include "tenure/error.hpp"
#include "tenure/plan.hpp"
#include "tenure/size.hpp"
#include "trace/snapshot_writer.hpp"

namespace tenure::cli {
namespace {

Error cannot_write(std::string_view option, const std::string& path, const std::string& reason) {
  return {ErrorCode::io, std::string(option) + ": cannot write " + quote(path) + ": " + reason};
}

constexpr std::size_t excerpt_size = 256;

std::string excerpt_of(const std::string& path, std::size_t offset) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes(excerpt_size, '\0');
  file.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), excerpt_size);
  bytes.resize(static_cast<std::size_t>(file.gcount()));
  return bytes;
}

// The page of every release has these marks near its start.
bool is_page(const std::string& path) {
  std::string start;
  try_read_file(path, 64 * KiB, start);
  return start.starts_with("<!doctype html>") && start.find(" - Tenure</title>") != start.npos &&
         start.find(R"(<p class="brand">Tenure replay</p>)") != start.npos;
}

bool is_plan(const std::string& path) {
  bool placed = false;
  succeeds([&] {
    const PlanFile file = PlanFile::read(path);
    placed = std::all_of(file.buffers().begin(), file.buffers().end(),
                         [](const Lifetime& buffer) { return buffer.offset.has_value(); });
  });
  return placed;
}

// What the file should be and is not, or nothing.
std::string_view missing_kind(const std::string& path, std::size_t size, OutputKind kind) {
  if (kind == OutputKind::page) {
    return is_page(path) ? "" : "a page that Tenure wrote";
  }
  if (kind == OutputKind::plan) {
    return is_plan(path) ? "" : "a plan";
  }
  const bool exported =
      trace::ends_as_export(excerpt_of(path, size - std::min(size, excerpt_size)));
  return exported ? "" : "a snapshot that Tenure exported";
}

}  // namespace

void OutputFile::check(const std::string& input) const {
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
  check_kind();
}

void OutputFile::check_kind() const {
  struct stat old {};
  if (::stat(path.c_str(), &old) != 0 || !S_ISREG(old.st_mode) || old.st_size == 0 ||
      detail::names_a_descriptor(path)) {
    return;
  }
  const std::string_view wanted = missing_kind(path, static_cast<std::size_t>(old.st_size), kind);
  if (!wanted.empty()) {
    throw cannot_write(option, path, "it exists and is not " + std::string(wanted));
  }
}

void OutputFile::write(std::string_view content) const {
  check_kind();
  if (const int error = try_replace_file(path, content); error != 0) {
    throw cannot_write(option, path, std::generic_category().message(error));
  }
}

}  // namespace tenure::cli
