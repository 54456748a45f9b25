// One storage, carved into buffers that free themselves and may outlive their arena.
#include <iostream>

#include <tenure/arena.hpp>
#include <tenure/copy.hpp>
#include <tenure/host.hpp>

int main() {
  using tenure::KiB;

  const tenure::Arena arena(tenure::host_source(), 40 * KiB, {.page_size = 4 * KiB});
  tenure::ArenaBuffer header = arena.allocate(100);
  const tenure::ArenaBuffer body = arena.allocate(9 * KiB);
  tenure::fill(body, 0xff);
  std::cout << body << '\n' << arena << '\n';

  header.reset();
  const bool reused = arena.allocate(4 * KiB).offset() == 0;
  const bool refused = !arena.try_allocate(28 * KiB);  // 7 pages are free, but not in one run
  return reused && refused ? 0 : 1;
}
