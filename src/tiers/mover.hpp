// Carries out batches of transfers for one background thread, without the store's lock. It copies
// on streams of its own, and stages the blocks that an outer tier does not read or write in place.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "tiers/level.hpp"

namespace tenure {

// The most that one batch stages, unless a block is larger.
inline constexpr std::size_t staging_limit = 64 * MiB;

// The most blocks in one batch of that tier's.
std::size_t batch_limit(const Level& level, std::size_t block_size) noexcept;

// Whether the copy hands a slot in memory to an outer tier, which then has it until its call ends.
bool moves_in_place(const BlockMove& move) noexcept;

// A batch has one kind of task, from one queue, and takes up to three steps. None of them leaves
// anything queued on a device.
class Mover {
 public:
  struct Outcome {
    IoResult result = IoResult::failed;
    Level* culprit = nullptr;  // the tier that failed
    std::string error{};
    LayoutTag layout = any_layout;  // of a block that was loaded
  };

  Mover(std::size_t block_size, std::size_t batch);
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  ~Mover();

  // All that comes before the call of an outer tier. False if there is to be none.
  bool prepare(std::span<const BlockMove> batch) noexcept;
  void call_tier(std::span<const BlockMove> batch) noexcept;

  // Copies staged loads into their slots, unless they have been cancelled.
  void land(std::span<const BlockMove> batch) noexcept;

  std::span<const Outcome> outcomes() const noexcept { return outcomes_; }

 private:
  void between_memories(std::span<const BlockMove> batch);
  void gather(const BlockMove& move, BlockIo& request, std::size_t index);
  void fail_all(std::span<const BlockMove> batch) noexcept;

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
