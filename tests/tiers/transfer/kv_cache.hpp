// An engine's KV cache in any of vLLM's layouts, with a plain model of where its bytes lie.
#pragma once

#include <array>
#include <numeric>
#include <string>
#include <vector>

#include "support/cuda.hpp"
#include "tiers/fixture.hpp"

namespace tenure::test {

// The order in memory of layers, blocks, heads, tokens and channels.
inline const std::vector<std::string> kv_orders{"LBHNC", "LBNHC", "LHBNC",
                                                "BLHNC", "BLNHC", "BHLNC"};

struct KvShape {
  std::string order = "LBNHC";
  std::size_t layers = 3;
  std::size_t blocks = 12;
  std::size_t heads = 2;
  std::size_t tokens = 4;
  std::size_t channels = 10;  // in bytes
};

class KvCache {
 public:
  // Caches of different seeds have different bytes, and so do the blocks of one.
  explicit KvCache(std::uint64_t seed, const KvShape& shape = {}, const char* source = "host")
      : sizes_{shape.layers, shape.blocks, shape.heads, shape.tokens, shape.channels} {
    std::size_t size = 1;
    for (auto name = shape.order.rbegin(); name != shape.order.rend(); ++name) {
      const std::size_t dimension = std::string("LBHNC").find(*name);
      strides_[dimension] = std::exchange(size, size * sizes_[dimension]);
    }
    std::vector<std::uint64_t> words(size / 8 + 1);
    for (std::uint64_t state = seed; std::uint64_t & word : words) {
      word = state = (state ^ state >> 29) * 6364136223846793005 + 1442695040888963407;
    }
    initial.assign(reinterpret_cast<const char*>(words.data()), size);
    memory = open_source(source)->allocate(size);
    set_contents(memory, initial);
  }

  Layout layout() const {
    std::vector<StridedLayer> layers;
    for (std::size_t start = 0; layers.size() < sizes_[0]; start += strides_[0]) {
      layers.push_back({.memory = memory.view(start, memory.size() - start),
                        .shape = {sizes_.begin() + 1, sizes_.end()},
                        .strides = {strides_.begin() + 1, strides_.end()},
                        .dtype = "fp8"});
    }
    return Layout::strided(layers);
  }

  // What its memory should hold once block from[i] of the source has come to block to[i].
  std::string after_copy(const KvCache& source, const std::vector<std::size_t>& from,
                         const std::vector<std::size_t>& to) const {
    std::string bytes = initial;
    for (std::size_t i = 0; i < to.size(); ++i) {
      for (std::size_t row = 0; row < sizes_[0] * sizes_[2] * sizes_[3]; ++row) {
        std::memcpy(&bytes[offset_of(to[i], row)], &source.initial[source.offset_of(from[i], row)],
                    sizes_[4]);
      }
    }
    return bytes;
  }

  Storage memory;
  std::string initial;

 private:
  std::size_t offset_of(std::size_t block, std::size_t row) const {
    return row / sizes_[3] / sizes_[2] * strides_[0] + block * strides_[1] +
           row / sizes_[3] % sizes_[2] * strides_[2] + row % sizes_[3] * strides_[3];
  }

  std::array<std::size_t, 5> sizes_;
  std::array<std::size_t, 5> strides_{};
};

// Of a `KvShape` as it comes.
inline constexpr std::size_t kv_block = 3 * 2 * 4 * 10;

using BlockIds = std::vector<std::size_t>;

inline BlockIds first_blocks(std::size_t count) {
  BlockIds blocks(count);
  std::iota(blocks.begin(), blocks.end(), 0);
  return blocks;
}

inline std::vector<BlockStatus> outcome(const BlockTransfer& transfer) {
  transfer.wait();
  return transfer.statuses();
}

inline auto all_are(BlockStatus status) {
  return testing::AllOf(testing::Not(testing::IsEmpty()), testing::Each(status));
}

// Saves the first blocks under the keys from 1 on.
inline void stock(BlockStore& store, const KvCache& cache, std::size_t count) {
  const BlockTransfer save =
      store.save({}, keys_from(1, count), cache.layout(), first_blocks(count));
  EXPECT_THAT(outcome(save), all_are(BlockStatus::done)) << save.error();
}

}  // namespace tenure::test
