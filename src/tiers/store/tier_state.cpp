#include "tiers/store/tier_state.hpp"

#include "base/undo.hpp"
#include "tenure/error.hpp"

namespace tenure::store {
namespace {

TierBackend::Traits traits_of(const Layout& layout) {
  return {.name = to_string(layout.place()), .capacity = layout.blocks(), .readers = 0};
}

// The namespace in which a table lists a block of another layout, which lookups must not find.
Key hidden_space(Key space, LayoutDigest layout) noexcept {
  return {space.low ^ BlockHash::mix(layout), ~space.high};
}

using LayoutsById = std::unordered_map<BlockId, LayoutDigest, BlockHash>;

// A store with no layout sees the newest of a key's blocks. Empty if all blocks have one layout.
LayoutsById newest_layouts(std::vector<RecoveredBlock>& blocks) {
  LayoutsById newest;
  if (std::ranges::adjacent_find(blocks, std::not_equal_to(), &RecoveredBlock::layout) !=
      blocks.end()) {
    std::ranges::sort(blocks, {}, &RecoveredBlock::sequence);
    for (const RecoveredBlock& block : blocks) {
      newest[block.id] = block.layout;
    }
  }
  return newest;
}

}  // namespace

TierState::TierState(std::shared_ptr<OpenTier> tier, std::size_t position,
                     const StoreOptions& options)
    : number(static_cast<std::uint32_t>(position)),
      open(std::move(tier)),
      layout(open->in_memory() ? std::optional(open->layout_for(options.block_size))
                               : std::nullopt),
      is_borrowed(open->is_borrowed()),
      backend(layout ? nullptr : open->backend_for(options.block_size)),
      traits(layout ? traits_of(*layout) : backend->traits()),
      batch_limit(
          std::max<std::size_t>(std::min(traits.batch, staging_limit / options.block_size), 1)),
      shared(!traits.capacity),
      table(options.eviction, traits.capacity.value_or(0), options.block_size, budget().clock()),
      fences(layout ? layout->place() : Place{}) {}

std::shared_ptr<BackendCall> TierState::start_call(std::function<void(TierBackend&)> run) {
  auto call = std::make_shared<BackendCall>(BackendCall{std::move(run)});
  calls.push({.kind = Job::Kind::call, .to = this, .call = call});
  return call;
}

void TierState::restore(std::vector<RecoveredBlock> blocks, LayoutDigest own) {
  const auto newest = own == any_layout ? newest_layouts(blocks) : LayoutsById();
  std::size_t others = 0;
  for (RecoveredBlock& block : blocks) {
    if (!layouts_match(block.layout, newest.empty() ? own : newest.at(block.id))) {
      const Key hidden = hidden_space(block.id.space, block.layout);
      hidden_spaces[hidden] = std::exchange(block.id.space, hidden);
      ++others;
    }
  }
  // An older copy would come back if the newer one were erased.
  for (const Slot slot : table.restore(std::move(blocks))) {
    writes.push({.kind = Job::Kind::erase, .to = this, .to_slot = slot});
  }
  if (others != 0) {
    stats.notes.push_back("blocks that were written in another layout are no hits, and it has " +
                          std::to_string(others));
  }
}

void TierState::note_error(std::string_view cause) noexcept {
  ++stats.errors;
  succeeds([&] { stats.last_error = cause; });
}

void TierState::note_lost_write() noexcept {
  ++failures;
  ++stats.lost_writes;
}

void TierState::note_no_room(Slot slot, const JobOutcome& outcome) noexcept {
  table.retire(slot);
  if (!std::exchange(ran_out_of_room_, true)) {
    succeeds([&] {
      stats.notes.push_back("it ran out of room before it was full, and evicts from there");
      size_limit = outcome.result == IoResult::capped ? std::optional(outcome.error) : std::nullopt;
    });
  }
}

}  // namespace tenure::store
