// The results of a replay, for people and for programs. Each ends with a newline.
#pragma once

#include <string>
#include <vector>

#include "replay/replay.hpp"
#include "trace/trace.hpp"

namespace tenure::report {

struct Comparison {
  std::string file;
  trace::Trace trace;
  replay::ReplayOptions options;
  std::vector<replay::Result> results;
};

std::string to_text(const Comparison& comparison);
std::string to_json(const Comparison& comparison);

}  // namespace tenure::report
