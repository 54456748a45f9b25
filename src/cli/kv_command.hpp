// `tenure kv`: plays a Mooncake request trace on a block store.
#pragma once

#include <string>

#include "cli/command.hpp"

namespace tenure::cli {

struct KvArguments {
  std::string file;
  std::string store;
  std::string block;
  bool json = false;
};

Outcome run_kv(const KvArguments& arguments);

}  // namespace tenure::cli
