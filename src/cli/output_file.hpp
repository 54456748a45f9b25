// A file that a command writes. What was there stays until all of the new content is written, and
// only an earlier output of the same kind is ever replaced.
#pragma once

#include <string>
#include <string_view>

namespace tenure::cli {

enum class OutputKind {
  page,      // one that `tenure replay` wrote
  plan,      // a list of buffers that all have offsets
  snapshot,  // one that `tenure export` wrote, since PyTorch's own cannot be made again
};

struct OutputFile {
  std::string_view option;  // with which errors start
  std::string path;
  OutputKind kind;

  // To be called before long work. Throws if the file is `input`, is of another kind, or plainly
  // cannot be written.
  void check(const std::string& input) const;

  // To be called again after it. Throws if the file is of another kind.
  void check_kind() const;

  // A pipe or a device is written in place, and a link is followed.
  void write(std::string_view content) const;
};

}  // namespace tenure::cli
