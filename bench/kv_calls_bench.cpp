// The calls of kv_calls.py through the C interface, on the store that its argument names. It prints
// the median of each in microseconds.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "tenure/tiers.h"

namespace {

constexpr std::size_t layers = 30;
constexpr std::size_t blocks = 128;
constexpr std::size_t piece = 1024;
constexpr std::size_t repeats = 300;

void require(bool holds) {
  if (!holds) {
    std::fprintf(stderr, "a call failed or missed: %s\n", tenure_last_error());
    std::exit(1);
  }
}

std::nullptr_t finish(tenure_block_transfer* transfer) {
  require(tenure_block_transfer_wait(transfer, TENURE_NO_TIMEOUT) == 1 &&
          tenure_block_transfer_failed(transfer, nullptr, 0) == 0);
  tenure_block_transfer_close(transfer);
  return nullptr;
}

// A transfer that the call returns is waited for, outside its time.
template <typename Call>
void report(const char* name, Call call) {
  std::array<std::chrono::duration<double, std::micro>, repeats> times{};
  for (auto& time : times) {
    const auto start = std::chrono::steady_clock::now();
    tenure_block_transfer* const transfer = call();
    time = std::chrono::steady_clock::now() - start;
    if (transfer != nullptr) {
      finish(transfer);
    }
  }
  std::sort(times.begin(), times.end());
  std::printf("%s\t%f\n", name, times[repeats / 2].count());
}

tenure_layout* open_layout(std::vector<char>& memory) {
  const std::array shape{blocks, std::size_t{2}, piece};
  const std::array strides{piece, blocks * piece, std::size_t{1}};
  const std::size_t size = memory.size() / layers;
  std::vector<tenure_strided_layer> all(layers);
  for (std::size_t i = 0; i < layers; ++i) {
    all[i] = {&memory[i * size], size, shape.size(), shape.data(), strides.data(), 1, "uint8"};
  }
  return tenure_layout_open_strided(all.data(), all.size(), nullptr);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) {
    std::fputs("usage: tenure_kv_calls_bench SPEC\n", stderr);
    return 2;
  }
  std::vector<char> memory(layers * 2 * blocks * piece, 1);
  tenure_layout* const layout = open_layout(memory);
  tenure_store* const store = tenure_store_open(arguments[1], layers * 2 * piece);
  require(layout != nullptr && store != nullptr);
  const tenure_namespace space = tenure_namespace_of("model", "uint8", nullptr, 0);
  std::mt19937_64 random(1);
  std::array<tenure_key, blocks> keys{};
  std::array<std::size_t, blocks> ids{};
  for (std::size_t i = 0; i < blocks; ++i) {
    keys[i] = {random(), random()};
    ids[i] = i;
  }
  std::shuffle(ids.begin(), ids.end(), random);
  const auto save = [&](const tenure_key* first, std::size_t number) {
    return tenure_store_save(store, space, first, number, nullptr, layout, ids.data(), 0, nullptr);
  };
  const auto load = [&](std::size_t number) {
    return tenure_store_load(store, space, keys.data(), number, layout, ids.data(), nullptr);
  };

  finish(save(keys.data(), blocks));
  report("look up 128 keys", [&] {
    require(tenure_store_lookup(store, space, keys.data(), blocks) == blocks);
    return nullptr;
  });
  report("start a load of 128 blocks", [&] { return load(blocks); });
  report("load one block", [&] { return finish(load(1)); });
  report("save one block", [&] {
    const tenure_key key{random(), random()};
    return finish(save(&key, 1));
  });
  tenure_layout_close(layout);
  return tenure_store_close(store);
}
