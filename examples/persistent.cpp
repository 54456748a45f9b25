// A step that recurs reuses its slices, and a capture keeps them for a recorded graph.
#include <iostream>
#include <vector>

#include <tenure/host.hpp>
#include <tenure/persistent.hpp>

int main() {
  using tenure::MiB;
  using tenure::SliceHandle;

  tenure::PersistentPool pool(tenure::host_source());
  const SliceHandle weights = pool.allocate(16 * MiB);
  const auto step = [&] {
    const SliceHandle scratch = pool.reserve_or_allocate(4 * MiB);
    *static_cast<char*>(scratch.region().host_pointer()) = 1;
  };
  for (int i = 0; i < 100; ++i) {
    step();
  }

  tenure::Capture capture(pool);
  step();
  std::vector<SliceHandle> graph = capture.finish();
  std::cout << pool << '\n';

  const bool kept = pool.cleanup() == 0;
  graph.clear();
  return kept && pool.cleanup() == 4 * MiB && pool.report().peak_slices == 2 ? 0 : 1;
}
