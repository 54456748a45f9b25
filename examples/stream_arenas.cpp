// Scratch memory for each step of a loop: after the first step, the source is not asked again.
#include <iostream>

#include <tenure/copy.hpp>
#include <tenure/cuda.hpp>
#include <tenure/host.hpp>
#include <tenure/stream_arenas.hpp>

int main() {
  using tenure::KiB;
  using tenure::MiB;

  auto arenas = tenure::StreamArenas::choose(tenure::cuda_source, tenure::host_source,
                                             {.per_stream = 8 * MiB, .limit = 32 * MiB});
  const tenure::Stream stream;  // the default one
  arenas.register_stream(stream);
  for (int step = 0; step < 100; ++step) {
    const tenure::Region sums = arenas.allocate(64 * KiB, stream);  // zeroed
    const tenure::Region results = arenas.allocate(64 * KiB, stream, {.zeroed = false});
    tenure::copy(results, sums, stream);
    arenas.reset(stream);
  }
  std::cout << arenas << '\n';
  return arenas.stats().peak_reserved_bytes == MiB ? 0 : 1;
}
