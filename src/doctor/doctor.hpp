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

// `dir` is where the disk is tried, and `s3_url` where S3 is. With no URL it contacts nothing.
std::vector<Finding> examine(const std::string& dir, const std::string& s3_url = {});

}  // namespace tenure::doctor
