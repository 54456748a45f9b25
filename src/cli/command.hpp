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

// Puts the option's name before any error of `read`.
template <typename Read>
auto read_option(const char* option, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    throw Error(error.code(), std::string(option) + ": " + error.what());
  } catch (const OutOfMemory& error) {
    throw Error(error.code(), std::string(option) + ": " + error.what());
  }
}

inline std::size_t parse_capacity(const std::string& text) {
  return read_option("--capacity", [&] { return parse_size(text); });
}

}  // namespace tenure::cli
