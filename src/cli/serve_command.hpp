// `tenure serve`: holds a block store for the other processes of the machine, until a signal.
#pragma once

#include <optional>
#include <string>

#include "cli/command.hpp"

namespace tenure::cli {

struct ServeArguments {
  std::string store;
  std::string socket;
  std::string group;
  std::optional<unsigned> idle_exit;  // in seconds
};

Outcome run_serve(const ServeArguments& arguments);

}  // namespace tenure::cli
