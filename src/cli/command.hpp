// What the subcommands of `tenure` have in common.
#pragma once

#include <string>

namespace tenure::cli {

enum class ExitStatus {
  done = 0,
  no = 1,  // it ran, and the answer is no
  bad_input = 2,
};

struct Outcome {
  std::string output;  // printed only if the command ends without an error
  ExitStatus status = ExitStatus::done;
};

}  // namespace tenure::cli
