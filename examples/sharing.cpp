// A KV cache grows in place, steps aside for a training step, and comes back as it was.
#include <cstring>
#include <iostream>
#include <memory>

#include <tenure/tenure.hpp>

int main() {
  using tenure::MiB;

  const auto pool = tenure::as_pool(tenure::open_allocator("pool(host, limit=64MiB)"));
  const auto cache = [&] {
    const tenure::TagScope tag("kv_cache");
    return std::make_unique<tenure::GrowingBuffer>(pool, 8 * tenure::GiB);
  }();
  cache->resize(MiB);
  auto* const text = static_cast<char*>(cache->pointer());
  std::memcpy(text, "prompt", 7);
  cache->resize(48 * MiB);

  pool->on_pressure(
      [&](std::size_t /*size*/) { return pool->pause("kv_cache", tenure::PauseMode::save) != 0; });
  {
    const tenure::Buffer activations(*pool, 60 * MiB);
    std::cout << tenure::stats_json(*pool) << '\n';
  }
  pool->resume("kv_cache");
  return std::strcmp(text, "prompt") == 0 ? 0 : 1;
}
