// Holds on the slots of a tier in memory: a lease on a published block, and a draft of a new one.
//
// While it is held, a slot keeps its address and its bytes, whatever is evicted or erased, and even
// if the store is destroyed. Work that was queued on the hold's stream before its release may go on
// using the slot; the stream must last until the release. One thread at a time may use a hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>

#include "tenure/stream.hpp"
#include "tenure/tiers/layout.hpp"

namespace tenure {

class SlotLender;

class TENURE_API SlotHold {
 public:
  SlotHold(const SlotHold&) = delete;
  SlotHold& operator=(const SlotHold&) = delete;

  explicit operator bool() const noexcept { return lender_ != nullptr; }
  void release() noexcept;

  // The block's number in the layout: what goes into an engine's block table.
  std::size_t slot() const noexcept { return slot_; }

  // These throw `invalid_argument` if nothing is held, and `view` if the block is in pieces.
  const Layout& layout() const;
  View view() const { return layout().block(slot_); }
  View part(std::size_t layer, std::size_t part) const { return layout().part(slot_, layer, part); }

 protected:
  SlotHold() = default;
  SlotHold(SlotHold&& other) noexcept = default;
  SlotHold& operator=(SlotHold&& other) noexcept;
  ~SlotHold() { release(); }

  Stream stream() const noexcept { return stream_; }

 private:
  friend struct StoreAccess;

  std::shared_ptr<SlotLender> lender_;
  std::uint32_t slot_ = 0;
  Stream stream_;
};

// Its bytes must not be written.
class TENURE_API Lease : public SlotHold {
 public:
  // Gathers the block into a view of its size, on the lease's stream, as `copy` does.
  void copy_to(const View& to) const;
};

// Its bytes start unspecified. Releasing it unpublished frees the slot.
class TENURE_API Draft : public SlotHold {
 public:
  // Scatters a view of the block's size, on the draft's stream, as `copy` does.
  void copy_from(const View& from) const;
};

TENURE_API std::ostream& operator<<(std::ostream& out, const SlotHold& hold);

}  // namespace tenure
