#include "tiers/transfer/transfer.hpp"

#include <algorithm>
#include <string>

#include "base/undo.hpp"
#include "core/device.hpp"
#include "tenure/error.hpp"
#include "tiers/block_copy.hpp"
#include "tiers/transfer/tier_pages.hpp"

namespace tenure::transfer {
namespace {

// A step has enough layers that its fixed costs do not count, and that its pieces of a slot are
// long enough for the processor to prefetch.
constexpr std::size_t smallest_step = 2 * MiB;
constexpr std::size_t smallest_step_of_a_block = 16 * KiB;

void check_request(Direction direction, std::size_t keys, const Layout& layout,
                   std::span<const std::size_t> blocks) {
  if (keys != blocks.size()) {
    throw Error(ErrorCode::invalid_argument, "a transfer needs one block for each key, and has " +
                                                 std::to_string(blocks.size()) + " for " +
                                                 std::to_string(keys));
  }
  for (const std::size_t block : blocks) {
    layout.piece(block, 0);  // which throws unless there is such a block
  }
  if (direction == Direction::save) {
    return;
  }
  if (layout.place().read_only()) {
    throw Error(ErrorCode::read_only,
                "cannot load into " + to_string(layout.place()) + ", which is read-only");
  }
  std::vector<std::size_t> sorted(blocks.begin(), blocks.end());
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    throw Error(ErrorCode::invalid_argument,
                "cannot load two keys into block " + std::to_string(*twice));
  }
}

}  // namespace

Transfer::Transfer(Direction direction, const Namespace& space, std::span<const Key> keys,
                   const Layout& layout, std::span<const std::size_t> blocks,
                   const SaveOptions& options)
    : direction_(direction),
      keys_(keys.begin(), keys.end()),
      blocks_(blocks.begin(), blocks.end()),
      request_{.block_size = layout.block_size(),
               .space = space.digest(),
               .keys = keys_,
               .parent = options.parent,
               .chained = options.chained,
               .layout = layout.map().digest()},
      place_(layout.place()),
      map_(layout.map()),
      progress_(keys.size(), layout.shape().layers) {
  check_request(direction, keys.size(), layout, blocks);
  if (Device* device = device_of(place_)) {
    stream_position_ = device->record_blocking(options.stream);
  }
}

void Transfer::run(Store& store, ThreadPool& copiers,
                   std::span<const std::shared_ptr<Transfer>> earlier_saves) noexcept {
  const bool is_save = direction_ == Direction::save;
  BlockStatus rest = BlockStatus::cancelled;
  try {
    await_saves_of_missing_keys(store, earlier_saves);
    // Nobody waits for a save's layers, so it holds no slot and queues nothing behind the caller's
    // work, and can be cancelled at once until that is over.
    if (is_save && !progress_.is_cancelled()) {
      stream_position_.synchronize();
    }
    for (std::size_t next = 0; next < keys_.size() && !progress_.is_cancelled();) {
      next = is_save ? save_round(store, copiers, next) : load_round(store, copiers, next);
    }
  } catch (const std::exception& error) {
    const bool lacks_room = is_save && dynamic_cast<const OutOfMemory*>(&error) != nullptr;
    rest = lacks_room ? BlockStatus::no_room : BlockStatus::failed;
    if (!lacks_room) {
      progress_.report_error(error.what());
    }
  }
  stream_position_ = {};
  progress_.finish(rest);
}

void Transfer::await_saves_of_missing_keys(Store& store,
                                           std::span<const std::shared_ptr<Transfer>> saves) const {
  if (saves.empty()) {
    return;
  }
  const std::vector<bool> is_stored = store.contains(request_);
  std::vector<Key> missing;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    if (!is_stored[i]) {
      missing.push_back(keys_[i]);
    }
  }
  std::ranges::sort(missing);
  const auto is_wanted = [&](Key key) { return std::ranges::binary_search(missing, key); };
  for (const auto& save : saves) {
    if (save->request_.space == request_.space && save->block_size() == block_size() &&
        std::ranges::any_of(save->keys_, is_wanted)) {
      save->progress_.wait();
    }
  }
}

Blocks Transfer::blocks_from(std::size_t first) const noexcept {
  Blocks blocks = request_;
  blocks.keys = blocks.keys.subspan(first);
  if (first != 0 && blocks.chained) {
    blocks.parent = keys_[first - 1];
  }
  return blocks;
}

std::size_t Transfer::save_round(Store& store, ThreadPool& copiers, std::size_t first) {
  Blocks blocks = blocks_from(first);
  HeldSlots drafts = store.reserve(blocks);
  const std::vector<BlockStatus> statuses = drafts.statuses;
  report_uncopied(drafts, first);
  if (std::ranges::count(statuses, BlockStatus::done) != 0 && copy_round(drafts, copiers, first)) {
    blocks.keys = blocks.keys.first(statuses.size());
    store.commit(std::move(drafts), blocks);
    progress_.report(first, statuses);
  }
  if (request_.chained && statuses.back() == BlockStatus::no_room) {
    progress_.finish(BlockStatus::no_room);  // the rest would be useless without it
    return keys_.size();
  }
  return first + statuses.size();
}

std::size_t Transfer::load_round(Store& store, ThreadPool& copiers, std::size_t first) {
  const HeldSlots leases = store.acquire(blocks_from(first));
  report_uncopied(leases, first);
  if (std::ranges::count(leases.statuses, BlockStatus::done) != 0) {
    copy_round(leases, copiers, first);
  }
  return first + leases.statuses.size();
}

void Transfer::report_uncopied(const HeldSlots& held, std::size_t first) {
  std::vector<BlockStatus> statuses = held.statuses;
  std::ranges::replace(statuses, BlockStatus::done, BlockStatus::pending);
  if (std::ranges::count(statuses, BlockStatus::failed) != 0) {
    progress_.report_error("the store could not be reached");
  }
  progress_.report(first, statuses);
}

bool Transfer::copy_round(const HeldSlots& held, ThreadPool& copiers, std::size_t first) {
  const bool is_save = direction_ == Direction::save;
  const Layout& tier = held.lender->layout();
  Place tier_place = tier.place();
  const std::optional<Place> device = copying_device(place_, tier_place);
  if (!device) {
    populate_slots(held);
    stream_position_.synchronize();
  } else if (try_pin_slots(held, *device)) {
    tier_place = {Kind::pinned, device->index};
  }
  Round round{is_save ? tier_place : place_, is_save ? place_ : tier_place, {}, {}};
  for (std::size_t i = 0; i < held.slots.size(); ++i) {
    if (const std::size_t slot = held.slots[i]; slot != no_slot) {
      const std::size_t block = blocks_[first + i];
      round.blocks.push_back(is_save ? BlockPair{slot, block} : BlockPair{block, slot});
    }
  }
  if (!progress_.try_begin_copy()) {
    return false;
  }
  const Undo end_copy([&] { progress_.end_copy(); });
  const bool by_layer = !is_save && first + held.slots.size() == keys_.size();
  round.steps = plan_steps(tier.map(), round.blocks.size(), by_layer);
  const bool is_whole = device ? copy_round_on_device(round, progress_, *device, stream_position_)
                               : copy_round_on_host(std::move(round), progress_, copiers);
  if (is_whole && !is_save) {
    progress_.report(first, held.statuses);
  }
  return is_whole;
}

std::vector<Round::Step> Transfer::plan_steps(const BlockMap& tier, std::size_t blocks,
                                              bool by_layer) const {
  const BlockMap& to = direction_ == Direction::save ? tier : map_;
  const BlockMap& from = direction_ == Direction::save ? map_ : tier;
  const std::size_t smallest =
      by_layer ? std::max(smallest_step / blocks, smallest_step_of_a_block) : unlimited;
  std::vector<Round::Step> steps;
  std::size_t begin = 0;
  std::size_t layers = 0;
  for (const std::size_t end : map_.layer_ends()) {
    ++layers;
    if (end - begin >= smallest || end == block_size()) {
      steps.push_back(
          {copy_runs(to.runs(), from.runs(), begin, end), end - begin, by_layer ? layers : 0});
      begin = end;
    }
  }
  return steps;
}

}  // namespace tenure::transfer
