// Bytes pass through several kinds of memory with one call. Name others as arguments, such as
// pinned or cuda:0, to add them to the journey.
#include <cstring>
#include <iostream>
#include <string>
#include <vector>

#include <tenure/tenure.hpp>

int main(int argc, char** argv) {
  std::vector<std::string> specs{"shm", "disk(dir=.)"};
  specs.insert(specs.end(), argv + 1, argv + argc);
  specs.emplace_back("host");

  tenure::Storage here = tenure::host_source()->allocate(8);
  tenure::fill(here, '.');
  tenure::fill(here.view(2, 4), 'x');
  for (const std::string& spec : specs) {
    tenure::Storage next = tenure::open_source(spec)->allocate(here.size());
    tenure::copy(next, here);
    here = std::move(next);
    std::cout << here << '\n';
  }
  return std::memcmp(here.host_pointer(), "..xxxx..", 8) == 0 ? 0 : 1;
}
