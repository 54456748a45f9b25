// A hit in a block store's host tier beside the C library's allocator, and the size of the store's
// books. Rounds are interleaved and the fastest of each is kept, since a machine's speed drifts.
#include <malloc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

#include "tenure/tenure.hpp"

namespace {

using namespace tenure;

constexpr std::size_t block_size = 64;
constexpr std::size_t request_blocks = 32;
constexpr std::size_t million = 1'000'000;

std::size_t heap_bytes() {
  const struct mallinfo2 heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// Requests of consecutive keys. Twice as many as fit, so that it knows of evicted blocks too.
void stock(BlockStore& store, std::size_t capacity) {
  const std::array<char, block_size> bytes{};
  const Region block{{}, reinterpret_cast<Address>(bytes.data()), bytes.size()};
  for (std::uint64_t key = 0; key < 2 * capacity; ++key) {
    store.put({}, key, block,
              {.parent = key % request_blocks != 0 ? std::optional<Key>(key - 1) : std::nullopt});
  }
}

// The first keys of `count` whole requests that the store has, drawn at random.
std::vector<std::uint64_t> draw_requests(const BlockStore& store, std::size_t count) {
  std::mt19937_64 random(1);
  const std::size_t requests = 2 * *store.stats()[0].capacity / request_blocks;
  std::vector<std::uint64_t> firsts;
  while (firsts.size() < count) {
    const std::uint64_t first = random() % requests * request_blocks;
    if (store.holds({}, first + request_blocks - 1, 0)) {
      firsts.push_back(first);
    }
  }
  return firsts;
}

// Looks the keys up, and leases and releases each.
void hit(BlockStore& store, const Namespace& space, std::span<const Key> keys) {
  bool found = store.lookup(space, keys) == keys.size();
  for (const Key key : keys) {
    found = store.lease(space, key) && found;
  }
  if (!found) {
    throw Error(ErrorCode::not_found, "a block was missed");
  }
}

template <typename Step>
void keep_fastest(double& best, std::size_t steps, Step step) {
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t i = 0; i < steps; ++i) {
    step(i);
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  best = std::min(best, time.count() / static_cast<double>(steps));
}

void report_hit(const char* name, double time, double peer) {
  std::printf("%-42s%7.1f ns%7.2f x glibc hot  under 10  %s\n", name, time, time / peer,
              time < 10 * peer ? "met" : "MISSED");
}

void time_hits(BlockStore& small, BlockStore& large) {
  constexpr std::size_t requests = 4096;
  const Namespace space;
  const std::vector<std::uint64_t> few = draw_requests(small, requests);
  const std::vector<std::uint64_t> many = draw_requests(large, 16 * requests);
  std::array<double, 4> best{1e9, 1e9, 1e9, 1e9};
  const auto hit_request = [&](BlockStore& store, std::uint64_t first) {
    std::array<Key, request_blocks> keys;
    std::generate(keys.begin(), keys.end(), [&] { return first++; });
    hit(store, space, keys);
  };
  for (std::size_t round = 0; round < 16; ++round) {
    // Another thread has an empty arena. In this one's, glibc would be much slower.
    std::thread([&] {
      keep_fastest(best[0], million / 2, [](std::size_t) {
        void* volatile memory = std::malloc(4 * KiB);
        std::free(memory);
      });
    }).join();
    keep_fastest(best[1], million / 10, [&, key = Key(few[0])](std::size_t) {
      hit(small, space, {&key, 1});
    });
    keep_fastest(best[2], requests, [&](std::size_t i) { hit_request(small, few[i]); });
    keep_fastest(best[3], requests,
                 [&](std::size_t i) { hit_request(large, many[round * requests + i]); });
  }
  std::printf("\nA block store's host tier: look up, lease and release, for each block\n");
  std::printf("%-42s%7.1f ns\n", "glibc hot", best[0]);
  report_hit("one block, again and again", best[1], best[0]);
  report_hit("requests of 32 among 10,000 blocks", best[2] / request_blocks, best[0]);
  report_hit("requests of 32 among 1,000,000 blocks", best[3] / request_blocks, best[0]);
}

}  // namespace

int main() {
  BlockStore small({memory_tier(host_source(), 10'000 * block_size)}, {.block_size = block_size});
  stock(small, 10'000);

  // The blocks themselves are mapped, and not on the heap.
  const std::size_t before = heap_bytes();
  BlockStore large({memory_tier(host_source(), million * block_size)}, {.block_size = block_size});
  stock(large, million);
  const double bytes = static_cast<double>(heap_bytes() - before) / million;

  time_hits(small, large);
  std::printf("%-42s%7.1f bytes a block       under 128  %s\n", "the index at 1,000,000 blocks",
              bytes, bytes < 128 ? "met" : "MISSED");
  return 0;
}
