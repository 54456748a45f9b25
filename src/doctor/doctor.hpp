// Finds out which back ends work on this machine, by using each for a moment.
#pragma once

#include <string>
#include <vector>

namespace tenure::doctor {

struct Finding {
  std::string backend;
  bool usable = false;
  std::string detail;  // what it is; or why it is not usable, and what to install
};

// `dir` is where the disk is tried.
std::vector<Finding> examine(const std::string& dir);

}  // namespace tenure::doctor
