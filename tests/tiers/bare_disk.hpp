// The disk tier with no store above it. Block `n` has the key `n` and bytes that depend on it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "tiers/disk_backends.hpp"
#include "tiers/disk_folder.hpp"

namespace tenure::test {

// It has yet to be started.
inline std::shared_ptr<TierBackend> open_disk_folder(const DiskTierOptions& options,
                                                     std::size_t block_size) {
  return DiskBackends(options, block_size).open(block_size);
}

class BareDisk : public DiskFolder {
 protected:
  using Slots = std::map<std::uint32_t, std::uint64_t>;  // the key in each

  void TearDown() override {
    tier.reset();
    DiskFolder::TearDown();
  }

  void open(std::size_t capacity = 16, bool shrink = false) {
    tier.reset();
    tier =
        open_disk_folder({.dir = dir, .size = capacity * block_size, .shrink = shrink}, block_size);
    tier->start(any_layout);
  }

  static BlockId id_of(std::uint64_t key) { return {{11, 12}, key}; }

  BlockIo store(std::uint32_t slot, std::uint64_t key, std::optional<Key> parent = {}) const {
    std::string bytes = noise(block_size, key);
    BlockIo io{id_of(key), parent, slot, std::as_writable_bytes(std::span(bytes))};
    tier->store({&io, 1});
    return io;
  }

  // Keys 100, 101, ... in slots 0, 1, ...
  Slots fill(std::uint32_t count) const {
    Slots slots;
    for (std::uint32_t slot = 0; slot < count; ++slot) {
      EXPECT_EQ(store(slot, slots[slot] = 100 + slot).result, IoResult::done);
    }
    return slots;
  }

  // Fails the test if it is given wrong bytes.
  BlockIo load(std::uint32_t slot, std::uint64_t key) const {
    std::string bytes(block_size, '?');
    BlockIo io{id_of(key), {}, slot, std::as_writable_bytes(std::span(bytes))};
    tier->load({&io, 1});
    EXPECT_TRUE(io.result != IoResult::done || bytes == noise(block_size, key)) << key;
    return io;
  }

  Slots listed() const {
    Slots slots;
    tier->list([&](const RecoveredBlock& block) { slots[block.slot] = block.id.key.low; });
    return slots;
  }

  Slots intact() const {
    Slots slots = listed();
    std::erase_if(slots, [&](const auto& one) {
      return load(one.first, one.second).result != IoResult::done;
    });
    return slots;
  }

  std::size_t block_size = 100;
  std::shared_ptr<TierBackend> tier;
};

}  // namespace tenure::test
