// `tenure export`: writes any trace as a PyTorch memory snapshot.
#pragma once

#include <optional>
#include <string>

#include "cli/command.hpp"

namespace tenure::cli {

struct ExportArguments {
  std::string file;
  std::string output;  // "-" is standard output
  std::optional<int> device;
};

Outcome run_export(const ExportArguments& arguments);

}  // namespace tenure::cli
