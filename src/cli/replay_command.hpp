// `tenure replay`.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace tenure::cli {

struct ReplayArguments {
  std::string file;
  std::vector<std::string> allocators;
  std::optional<int> device;
  std::optional<std::string> capacity;
  std::size_t passes = 1;
  std::optional<std::string> html;
  bool json = false;
};

Outcome run_replay(const ReplayArguments& arguments);

}  // namespace tenure::cli
