// One pass of 1 MiB blocks through a store with a disk tier, printed as "tenure<tab>bytes per
// second". disk_tier.py runs it in turn with fio.
//
//   tenure_disk_tier_bench write DIR SIZE    puts SIZE of blocks, and flushes
//   tenure_disk_tier_bench read DIR SIZE     opens the store anew, and leases each of them
#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "tenure/tenure.hpp"

namespace {

using namespace tenure;

constexpr std::size_t window = 32;  // blocks on their way at once, as fio's queue has

void put_all(BlockStore& store, std::span<const Key> keys) {
  const Storage block = host_source()->allocate(MiB);
  std::generate_n(static_cast<std::uint64_t*>(block.host_pointer()), MiB / 8, std::mt19937_64());
  for (const Key key : keys) {
    store.put(Namespace(), key, block);
  }
  store.flush();
}

void lease_all(BlockStore& store, std::span<const Key> keys) {
  const Namespace space;
  store.prefetch(space, keys.first(std::min(window, keys.size())));
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!store.lease(space, keys[i])) {
      throw std::runtime_error("block " + std::to_string(i) + " is not in the store");
    }
    if (i + window < keys.size()) {
      store.prefetch(space, keys.subspan(i + window, 1));
    }
  }
  if (store.stats().back().read_bytes != keys.size() * MiB) {
    throw std::runtime_error("not every block came from the disk just once");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 3 || (words[0] != "read" && words[0] != "write")) {
    std::cerr << "usage: tenure_disk_tier_bench read|write DIR SIZE\n";
    return 2;
  }
  const std::size_t size = parse_size(words[2]);
  std::vector<Key> keys(size / MiB);
  std::iota(keys.begin(), keys.end(), std::uint64_t{0});
  const Storage memory = host_source({.huge_pages = true})->allocate(3 * window * MiB);
  fill(memory, 0);  // a running engine has had its page faults
  BlockStore store({memory_tier(Layout::contiguous(memory, {.parts = 1, .part_size = MiB})),
                    disk_tier({.dir = words[1], .size = size})},
                   {.block_size = MiB});
  const auto start = std::chrono::steady_clock::now();
  words[0] == "write" ? put_all(store, keys) : lease_all(store, keys);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << "tenure\t" << static_cast<double>(size) / time.count() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
