// What a `BlockStore` stands on: tiers in this process (`LocalStore`), or a server's.
//
// A store serves every block size, and is thread-safe. Where a call finds blocks, a block size of 0
// means whichever size in use has the first key.
#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tenure/tiers.hpp"
#include "tiers/block_index.hpp"

namespace tenure {

// Some blocks of one namespace, size and layout.
struct Blocks {
  BlockId id(std::size_t index) const noexcept { return {space, keys[index]}; }

  // An unchained block is its own parent, which is how the tiers record that.
  std::optional<Key> parent_of(std::size_t index) const noexcept {
    return !chained ? keys[index] : index != 0 ? keys[index - 1] : parent;
  }

  std::size_t block_size = 0;
  Key space{};
  std::span<const Key> keys{};
  std::optional<Key> parent{};  // of the first
  bool chained = true;          // each key is the parent of the next
  LayoutDigest layout = any_layout;
};

// The slots of one size in a tier in memory, as their holders see them. It keeps its memory mapped,
// also after its store is closed.
class SlotLender {
 public:
  virtual const Layout& layout() const noexcept = 0;

  // Whether the memory is one that the caller lent to the tier.
  virtual bool lends_borrowed_memory() const noexcept { return false; }

  // Ends one hold on each slot but `no_slot`. Work that is queued on the stream, if there is one,
  // may still read them.
  virtual void release(std::span<const Slot> slots,
                       const std::optional<Stream>& stream) noexcept = 0;

 protected:
  ~SlotLender() = default;
};

// Holds on slots of the first tier in memory, with an entry for each leading key of a `Blocks`, and
// at least one if that has any. The slots are ready for the host, and the holder finishes its
// device work before it lets go. The destructor releases them in one step. To take a hold over or
// to release it early, replace its slot with `no_slot`.
struct HeldSlots {
  HeldSlots() = default;
  HeldSlots(HeldSlots&& other) noexcept = default;
  ~HeldSlots() { release(); }

  HeldSlots& operator=(HeldSlots&& other) noexcept {
    if (this != &other) {
      release();
      lender = std::move(other.lender);
      slots = std::move(other.slots);
      statuses = std::move(other.statuses);
      layouts = std::move(other.layouts);
    }
    return *this;
  }

  void release() noexcept {
    if (const auto from = std::move(lender)) {
      from->release(slots, {});
    }
  }

  std::shared_ptr<SlotLender> lender;  // may be null if no slot is held
  std::vector<Slot> slots;             // `no_slot` where the status is not `done`
  std::vector<BlockStatus> statuses;
  std::vector<LayoutDigest> layouts;  // in which the blocks were written; only from `acquire`
};

class Store {
 public:
  virtual ~Store() = default;

  // Drafts for the keys that are not stored in this layout (`done`). The others are
  // `already_stored`, and are refreshed, or `no_room`. It takes at most a fair share of the tier,
  // waits only while it holds nothing, and does not evict the request's own prefix.
  virtual HeldSlots reserve(const Blocks& blocks) = 0;

  // Publishes the drafts that `reserve` gave for these blocks, but not an entry with `no_slot`, and
  // ends the holds. It applies a disk's backpressure.
  virtual void commit(HeldSlots drafts, const Blocks& blocks) = 0;

  // Leases (`done`), or `missing`, which includes a block of another layout. It starts to bring a
  // fair share of the keys from the other tiers, waits for the first, and returns those that are
  // ready by then. So repeated calls overlap the disk's reads with the caller's copies.
  virtual HeldSlots acquire(const Blocks& blocks) = 0;

  // Throws unless the tiers can serve blocks of this size.
  virtual void require_block_size(std::size_t block_size) = 0;

  // The rest are as `BlockStore` describes them.
  virtual std::size_t lookup(const Blocks& blocks, bool is_use) = 0;
  virtual std::vector<bool> contains(const Blocks& blocks) = 0;
  virtual std::size_t prefetch(const Blocks& blocks, std::optional<std::size_t> tier) = 0;
  virtual BlockStatus put(const BlockId& id, const View& bytes, const PutOptions& options) = 0;
  virtual Draft draft(std::size_t block_size, const LeaseOptions& options) = 0;
  virtual Lease publish(Draft&& draft, const BlockId& id, std::optional<Key> parent) = 0;
  virtual Lease lease(std::size_t block_size, const BlockId& id, const LeaseOptions& options) = 0;
  virtual bool erase(std::size_t block_size, const BlockId& id) = 0;
  virtual bool holds(std::size_t block_size, const BlockId& id, std::size_t tier) = 0;
  virtual std::vector<TierStats> stats(std::size_t block_size) = 0;
  virtual std::size_t clear(Key space) = 0;
  virtual std::unique_ptr<BlockEvents> subscribe() = 0;
  virtual void flush() = 0;
  virtual void close() = 0;
  virtual void close_and_warn() noexcept = 0;
  virtual void check() = 0;
};

// The library's way into the public handles.
struct StoreAccess {
  static const std::shared_ptr<Store>& store_of(const BlockStore& handle) noexcept;

  // An empty lease or draft takes over a hold that the lender has counted.
  static void adopt(SlotHold& hold, std::shared_ptr<SlotLender> lender, Slot slot,
                    Stream stream) noexcept {
    hold.lender_ = std::move(lender);
    hold.slot_ = slot;
    hold.stream_ = stream;
  }

  // Empties it, and releases nothing.
  static void disown(SlotHold& hold) noexcept { hold.lender_.reset(); }

  // Empties it too, and gives the hold that it had.
  static HeldSlots take(SlotHold& hold) {
    HeldSlots held;
    held.slots = {hold.slot_};
    held.statuses = {BlockStatus::done};
    held.lender = std::move(hold.lender_);
    return held;
  }

  static SlotLender* lender_of(const SlotHold& hold) noexcept { return hold.lender_.get(); }
  static Stream stream_of(const SlotHold& hold) noexcept { return hold.stream_; }
};

}  // namespace tenure
