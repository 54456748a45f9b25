// What the subcommands of `tenure` have in common.
#pragma once

#include <string>

#include "tenure/error.hpp"
#include "tenure/size.hpp"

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

inline std::size_t parse_capacity(const std::string& text) {
  try {
    return parse_size(text);
  } catch (const Error& error) {
    throw Error(error.code(), std::string("--capacity: ") + error.what());
  }
}

}  // namespace tenure::cli
