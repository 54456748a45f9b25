// Short jobs that between them cross the public interface, for sweeps to fail at every call.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tenure/stream.hpp"

namespace tenure::test {

// It throws at its first failure, and expects nothing but right results from calls that succeed.
struct Job {
  std::string name;
  std::function<void()> run;
};

std::vector<Job> all_jobs(const std::string& folder, Stream stream);

}  // namespace tenure::test
