// A dry run takes no memory, and its peak is exactly what the real run needs.
#include <iostream>
#include <vector>

#include <tenure/host.hpp>
#include <tenure/persistent.hpp>

namespace {

using tenure::MiB;

void run_model(tenure::PersistentPool& pool) {
  std::vector<tenure::SliceHandle> kv_cache;
  for (int layer = 0; layer < 12; ++layer) {
    const tenure::SliceHandle scratch = pool.reserve_or_allocate(8 * MiB);
    kv_cache.push_back(pool.reserve_or_allocate(2 * MiB));
  }
}

}  // namespace

int main() {
  const auto untouched = tenure::host_source();
  tenure::PersistentPool rehearsal(untouched);
  {
    const tenure::DryRun guard(rehearsal);
    run_model(rehearsal);
  }
  const std::size_t needed = rehearsal.report().peak_reserved_bytes;
  std::cout << "dry:  " << rehearsal << '\n';

  tenure::PersistentPool pool(tenure::host_source({.capacity = needed}));
  run_model(pool);
  std::cout << "real: " << pool << '\n';
  return untouched->driver_calls() == 0 && pool.report().peak_reserved_bytes == needed ? 0 : 1;
}
