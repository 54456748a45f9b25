// The last word: writes the report, and fails the process for leaks and uncollected violations.
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <iterator>

#include "call.hpp"

namespace stand_in {
namespace {

void report_leaks() {
  constexpr const char* names[] = {"device allocations",
                                   "managed allocations",
                                   "host allocations",
                                   "registrations",
                                   "reservations",
                                   "handles",
                                   "mappings",
                                   "streams",
                                   "events",
                                   "graphs"};
  static_assert(std::size(names) == STAND_IN_ALL_RESOURCES);
  for (int resource = 0; resource < STAND_IN_ALL_RESOURCES; ++resource) {
    if (const uint64_t count = count_live(static_cast<StandInResource>(resource))) {
      report("leak", std::string(names[resource]) + ": " + std::to_string(count));
    }
  }
}

void write_report(const char* path) {
  std::FILE* const file = std::fopen(path, "w");
  if (file == nullptr) {
    report("report", std::string("cannot write ") + path);
    return;
  }
  std::fprintf(file, "{\"memory_calls\": %" PRIu64 ", \"peak_physical_bytes\": [",
               driver().memory_calls);
  const char* separator = "";
  for (const Device& device : driver().devices) {
    std::fprintf(file, "%s%" PRIu64, separator, device.peak_physical_bytes);
    separator = ", ";
  }
  std::fprintf(file, "]}\n");
  std::fclose(file);
}

void check_process(int status, void*) {
  const Lock lock;
  const Driver& state = driver();
  this_thread().function = "exit";
  if (!state.forked) {  // what a child sees is its parent's
    if (!state.settings.shut_down && !state.has_runtime) {
      report_leaks();
    }
    if (const char* const path = std::getenv("STAND_IN_REPORT"); path != nullptr && *path != '\0') {
      write_report(path);
    }
  }
  if (!state.violations.empty()) {
    std::fprintf(stderr, "stand-in driver: violations:\n%s", state.violations.c_str());
    std::fflush(nullptr);
    std::_Exit(status != 0 ? status : 1);
  }
}

// Other libraries may be finalised after this one, and destroy their statics only then. A handler
// that is registered now runs when they are all done.
__attribute__((destructor)) void check_last() {
  ::on_exit(check_process, nullptr);
}

}  // namespace
}  // namespace stand_in
