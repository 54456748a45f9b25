// Carries out batches of transfers for one background thread, without the store's lock. It copies
// on streams of its own, and stages the blocks that an outer tier cannot read or write in place.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "tiers/level.hpp"

namespace tenure {

// The most that one batch stages, unless a block is larger.
inline constexpr std::size_t staging_limit = 64 * MiB;

class Mover {
 public:
  struct Outcome {
    IoResult result = IoResult::failed;
    Level* culprit = nullptr;  // the tier that failed
    std::string error{};
  };

  Mover(std::size_t block_size, std::size_t batch);
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  ~Mover();

  // All are erasures or all are copies, from one queue. When it returns, nothing is left queued.
  std::span<const Outcome> run(std::span<const BlockMove> batch) noexcept;

 private:
  void between_memories(std::span<const BlockMove> batch);
  void store(std::span<const BlockMove> batch);
  void load(std::span<const BlockMove> batch);
  void call(Level& level, void (OuterTier::*function)(std::span<BlockIo>));

  bool is_direct(const Layout& layout) const;
  View staging(std::size_t index, Place beside);
  Stream stream_for(Place to, Place from);
  void synchronize_streams();

  std::size_t block_size_;
  std::size_t batch_;
  std::vector<BlockIo> requests_;
  std::vector<Outcome> outcomes_;
  Storage staging_;
  std::map<int, Stream> streams_;  // by device
};

}  // namespace tenure
