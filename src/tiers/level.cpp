#include "tiers/level.hpp"

#include <algorithm>
#include <utility>

#include "base/undo.hpp"
#include "tenure/error.hpp"
#include "tiers/dense_storage.hpp"
#include "tiers/opener.hpp"

namespace tenure {
namespace {

OuterTier::Traits traits_of(const Layout& layout) {
  return {.name = to_string(layout.place()), .capacity = layout.blocks(), .readers = 0};
}

using LayoutsById = std::unordered_map<BlockId, LayoutTag, BlockHash>;

// A store with no layout sees the newest of a key's blocks. Empty if all have one layout.
LayoutsById newest_layouts(std::vector<KeptBlock>& kept) {
  LayoutsById newest;
  if (std::ranges::adjacent_find(kept, std::not_equal_to(), &KeptBlock::layout) != kept.end()) {
    std::ranges::sort(kept, {}, &KeptBlock::sequence);
    for (const KeptBlock& block : kept) {
      newest[block.id] = block.layout;
    }
  }
  return newest;
}

}  // namespace

Tier memory_tier(std::shared_ptr<Source> source, std::size_t size) {
  if (!source) {
    throw Error(ErrorCode::invalid_argument, "a tier needs a source");
  }
  return make_tier(
      {.memory = [source = std::move(source), size](std::size_t block_size, MemoryClaim& claim) {
        if (size < block_size) {
          throw Error(ErrorCode::invalid_configuration,
                      "a tier of " + format_size(size) + " on " + source->name() +
                          " has no room for a block of " + format_size(block_size));
        }
        const std::size_t used = size / block_size * block_size;
        claim.admit(source->place(), used);
        return Layout::contiguous(densely_used(source->allocate(used)),
                                  {.parts = 1, .part_size = block_size});
      }});
}

Tier memory_tier(Layout layout) {
  auto open = [layout = std::move(layout)](std::size_t, MemoryClaim& claim) {
    claim.admit(layout);
    return layout;
  };
  return make_tier({.memory = std::move(open), .is_borrowed = true});
}

Level::Level(const Tier& tier, std::size_t position, const StoreOptions& options)
    : number(static_cast<std::uint32_t>(position)),
      layout(tier.opener_->memory ? std::optional(tier.opener_->memory(options.block_size, claim))
                                  : std::nullopt),
      is_borrowed(tier.opener_->is_borrowed),
      outer(layout ? nullptr : tier.opener_->outer(options.block_size)),
      traits(layout ? traits_of(*layout) : outer->traits()),
      shared(!traits.capacity),
      table(options.eviction, traits.capacity.value_or(0)),
      fences(layout ? layout->place() : Place{}),
      checked(shared) {
  const auto refuse = [&](const std::string& reason) {
    throw Error(ErrorCode::invalid_configuration, title() + " " + reason);
  };
  if (!shared && (table.capacity() == 0 || table.capacity() >= no_slot)) {
    refuse("would hold " + std::to_string(table.capacity()) + " blocks; a tier holds from 1 to " +
           std::to_string(no_slot - 1));
  }
  if (layout && layout->block_size() != options.block_size) {
    refuse("has blocks of " + std::to_string(layout->block_size()) + " bytes, and the store of " +
           std::to_string(options.block_size));
  }
  if (layout && layout->place().read_only()) {
    refuse("is read-only");
  }
  if (layout && (layout->place().kind == Kind::disk || layout->place().kind == Kind::object)) {
    refuse("would leave memory without checksums; use a disk or S3 tier");
  }
  if (layout) {
    claim.cover(*layout);
  }
}

std::string Level::title() const {
  return "tier " + std::to_string(number) + " (" + traits.name + ")";
}

void Level::note_error(std::string_view cause) noexcept {
  ++stats.errors;
  succeeds([&] { stats.last_error = cause; });
}

void Level::note_loss() noexcept {
  ++lost;
  ++stats.lost_writes;
}

void Level::restore(std::vector<KeptBlock> kept, LayoutTag own) {
  const auto newest = own == any_layout ? newest_layouts(kept) : LayoutsById();
  std::size_t others = 0;
  for (KeptBlock& block : kept) {
    if (!layouts_match(block.layout, newest.empty() ? own : newest.at(block.id))) {
      if (std::ranges::find(other_layouts, block.layout) == other_layouts.end()) {
        other_layouts.push_back(block.layout);
      }
      block.id = hidden(block.id, block.layout);
      ++others;
    }
  }
  // An older copy would come back if the newer one were erased.
  for (const Slot slot : table.restore(std::move(kept))) {
    writes.push({.task = Task::erase, .to = this, .to_slot = slot});
  }
  if (others != 0) {
    stats.notes.push_back("blocks that were written in another layout are no hits, and it has " +
                          std::to_string(others));
  }
}

BlockId hidden(const BlockId& id, LayoutTag layout) noexcept {
  return {{id.space.low ^ BlockHash::mix(layout), ~id.space.high}, id.key};
}

}  // namespace tenure
