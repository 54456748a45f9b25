// One save or load: what was asked for, and the rounds in which a worker carries it out.
//
// A round takes slots for as many of the remaining keys as the store will give at once, copies, and
// lets go of them. So a request may be larger than the tier.
#pragma once

#include <memory>
#include <vector>

#include "core/fork_guard.hpp"
#include "tiers/layout_map.hpp"
#include "tiers/store.hpp"
#include "tiers/transfer/round.hpp"

namespace tenure::transfer {

enum class Direction { save, load };

class Transfer {
 public:
  // Checks the arguments, and records how far the stream's work has come. The caller keeps the
  // layout alive until the transfer is done. A load has no use for the options of a chain.
  Transfer(Direction direction, const Namespace& space, std::span<const Key> keys,
           const Layout& layout, std::span<const std::size_t> blocks, const SaveOptions& options);

  Direction direction() const noexcept { return direction_; }
  std::size_t block_size() const noexcept { return request_.block_size; }
  const std::vector<std::size_t>& blocks() const noexcept { return blocks_; }
  bool is_inherited() const noexcept { return fork_guard_.inherited(); }

  // Thread-safe.
  Progress& progress() noexcept { return progress_; }

  // Leaves it done. It first waits for those of the earlier saves that have a key which it lacks.
  void run(Store& store, ThreadPool& copiers,
           std::span<const std::shared_ptr<Transfer>> earlier_saves) noexcept;

 private:
  void await_saves_of_missing_keys(Store& store,
                                   std::span<const std::shared_ptr<Transfer>> saves) const;
  Blocks blocks_from(std::size_t first) const noexcept;

  // These return the first key of the next round.
  std::size_t save_round(Store& store, ThreadPool& copiers, std::size_t first);
  std::size_t load_round(Store& store, ThreadPool& copiers, std::size_t first);

  void report_uncopied(const HeldSlots& held, std::size_t first);
  bool copy_round(const HeldSlots& held, ThreadPool& copiers, std::size_t first);
  std::vector<Round::Step> plan_steps(const BlockMap& tier, std::size_t blocks,
                                      bool by_layer) const;

  ForkGuard fork_guard_{false};
  Direction direction_;
  std::vector<Key> keys_;
  std::vector<std::size_t> blocks_;
  Blocks request_;
  Place place_;
  const BlockMap& map_;  // read only during a copy, since it may be gone once the transfer is done
  Fence stream_position_;
  Progress progress_;
};

}  // namespace tenure::transfer
