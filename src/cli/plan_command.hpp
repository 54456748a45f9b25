// `tenure plan`: fixed offsets for the buffers of a CSV or a trace.
#pragma once

#include <optional>
#include <string>

#include "cli/command.hpp"

namespace tenure::cli {

struct PlanArguments {
  std::string file;
  std::optional<int> device;
  std::optional<std::string> capacity;
  std::string time = "10";
  std::optional<std::string> output;
  unsigned threads = 0;
  bool ignore_offsets = false;
  bool json = false;
};

Outcome run_plan(const PlanArguments& arguments);

}  // namespace tenure::cli
