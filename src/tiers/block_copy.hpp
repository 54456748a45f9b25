// Copies one block between layouts and plain views, piece by piece.
#pragma once

#include <cstddef>

#include "tenure/stream.hpp"
#include "tenure/tiers/layout.hpp"

namespace tenure {

// A slot of a layout, or a view. It refers to either, and so is only an argument.
class BlockBytes {
 public:
  BlockBytes(const Layout& layout, std::size_t slot) noexcept : layout_(&layout), slot_(slot) {}
  BlockBytes(const View& view) noexcept : view_(&view) {}

  std::size_t size() const noexcept {
    return view_ != nullptr ? view_->size() : layout_->block_size();
  }

  Region piece(std::size_t offset) const {
    return view_ != nullptr ? view_->region().subregion(offset, view_->size() - offset)
                            : layout_->piece(slot_, offset);
  }

  // The rest of the block, which is in one piece. A view's memory is kept alive by it.
  View rest(std::size_t offset) const {
    return view_ != nullptr ? view_->subview(offset, view_->size() - offset) : piece(offset);
  }

 private:
  const Layout* layout_ = nullptr;
  std::size_t slot_ = 0;
  const View* view_ = nullptr;
};

// As `copy` does it. After a failure nothing is left queued.
void copy_block(const BlockBytes& to, const BlockBytes& from, Stream stream);

}  // namespace tenure
