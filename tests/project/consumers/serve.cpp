// Serves the trace on standard input from a pool, and prints its live and reserved peaks.
#include <iostream>
#include <map>
#include <sstream>
#include <string>

#include <tenure/tenure.hpp>

int main() {
  tenure::Pool pool(tenure::sim_source());
  std::map<std::string, tenure::Buffer> buffers;
  for (std::string line; std::getline(std::cin, line);) {
    std::string action;
    std::string id;
    std::size_t size = 0;
    std::istringstream(line) >> action >> id >> size;
    if (action == "alloc") {
      buffers.try_emplace(id, pool, size);
    } else if (action == "free") {
      buffers.erase(id);
    }
  }
  try {
    tenure::open_allocator("pond");
    return 1;
  } catch (const tenure::Error&) {  // its type is the same on both sides of the library's edge
    std::cout << pool.stats().peak_live_bytes << ' ' << pool.stats().peak_reserved_bytes << '\n';
  }
}
