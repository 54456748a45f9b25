// Copies one block between layouts and plain views.
#pragma once

#include <cstddef>
#include <optional>

#include "tenure/stream.hpp"
#include "tenure/tiers/layout.hpp"
#include "tiers/layout_map.hpp"

namespace tenure {

// A slot of a layout, or a view. It refers to either, and so is only an argument.
class BlockBytes {
 public:
  BlockBytes(const Layout& layout, std::size_t slot) noexcept : layout_(&layout), slot_(slot) {}
  BlockBytes(const View& view) noexcept : view_(&view), whole_{view.address(), view.size()} {}

  std::size_t size() const noexcept {
    return view_ != nullptr ? view_->size() : layout_->block_size();
  }

  Place place() const noexcept { return view_ != nullptr ? view_->place() : layout_->place(); }
  std::size_t slot() const noexcept { return slot_; }

  std::span<const BlockRun> runs() const noexcept {
    return view_ != nullptr ? std::span(&whole_, 1) : layout_->map().runs();
  }

  // The rest of the block, which is in one piece. A view's memory is kept alive by it.
  View rest(std::size_t offset) const {
    return view_ != nullptr ? view_->subview(offset, view_->size() - offset)
                            : layout_->piece(slot_, offset);
  }

 private:
  const Layout* layout_ = nullptr;
  std::size_t slot_ = 0;
  const View* view_ = nullptr;
  BlockRun whole_;
};

// Where one side is a device's own memory and the other is memory too: that device's place.
std::optional<Place> copying_device(Place to, Place from) noexcept;

// As `copy` does it. After a failure nothing is left queued.
void copy_block(const BlockBytes& to, const BlockBytes& from, Stream stream);

}  // namespace tenure
