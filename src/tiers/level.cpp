#include "tiers/level.hpp"

#include <utility>

#include "base/undo.hpp"
#include "tenure/error.hpp"
#include "tiers/opener.hpp"

namespace tenure {
namespace {

OuterTier::Traits traits_of(const Layout& layout) {
  return {.name = to_string(layout.place()), .capacity = layout.blocks(), .readers = 0};
}

}  // namespace

Tier memory_tier(std::shared_ptr<Source> source, std::size_t size) {
  if (!source) {
    throw Error(ErrorCode::invalid_argument, "a tier needs a source");
  }
  return make_tier({.memory = [source = std::move(source), size](std::size_t block_size) {
    if (size < block_size) {
      throw Error(ErrorCode::invalid_configuration,
                  "a tier of " + format_size(size) + " on " + source->name() +
                      " has no room for a block of " + format_size(block_size));
    }
    return Layout::contiguous(source->allocate(size / block_size * block_size),
                              {.parts = 1, .part_size = block_size});
  }});
}

Tier memory_tier(Layout layout) {
  return make_tier({.memory = [layout = std::move(layout)](std::size_t) { return layout; }});
}

Level::Level(const Tier& tier, std::size_t position, const StoreOptions& options)
    : number(static_cast<std::uint32_t>(position)),
      layout(tier.opener_->memory ? std::optional(tier.opener_->memory(options.block_size))
                                  : std::nullopt),
      outer(layout ? nullptr : tier.opener_->outer(options.block_size)),
      traits(layout ? traits_of(*layout) : outer->traits()),
      shared(!traits.capacity),
      table(options.eviction, traits.capacity.value_or(0)),
      fences(layout ? layout->place() : Place{}) {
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
}

std::string Level::title() const {
  return "tier " + std::to_string(number) + " (" + traits.name + ")";
}

void Level::note_error(std::string_view cause) noexcept {
  ++stats.errors;
  succeeds([&] { stats.last_error = cause; });
}

}  // namespace tenure
