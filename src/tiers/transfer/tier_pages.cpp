#include "tiers/transfer/tier_pages.hpp"

#include <atomic>
#include <mutex>
#include <numeric>

#include "base/arithmetic.hpp"
#include "core/device.hpp"
#include "core/storage_state.hpp"
#include "os/mapping.hpp"

namespace tenure::transfer {
namespace {

class TierPages final : public Registration {
 public:
  explicit TierPages(const Region& memory)
      : memory_(memory), is_populated_(divide_up(memory.size, populated_chunk)) {}

  // Null if the memory is not the tier's own, or needs none of this.
  static TierPages* of(const SlotLender& lender) {
    const Layout& layout = lender.layout();
    StorageState* storage = StorageState::of(layout.views().front());
    if ((layout.place().kind != Kind::host && layout.place().kind != Kind::shm) ||
        lender.lends_borrowed_memory() || storage == nullptr ||
        storage->region().address % system_page_size() != 0) {
      return nullptr;
    }
    constexpr const char* key = "the pages of a tier";
    if (storage->find(key) == nullptr) {
      Export made{std::make_unique<TierPages>(storage->region())};
      storage->try_add(key, made, false);
    }
    return static_cast<TierPages*>(storage->find(key));
  }

  void populate(const Region& slot) noexcept {
    const std::size_t offset = slot.address - memory_.address;
    for (std::size_t start = align_down(offset, populated_chunk); start < offset + slot.size;
         start += populated_chunk) {
      if (std::atomic<bool>& done = is_populated_[start / populated_chunk];
          !done && !done.exchange(true)) {
        Mapping::unowned(memory_.address)
            .populate(start, std::min(populated_chunk, memory_.size - start));
      }
    }
  }

  Pinning& pinning(Device& device, std::size_t block_size) {
    const std::lock_guard lock(mutex_);
    if (!pinning_) {
      pinning_ = device.pin_on_demand(memory_, pinned_chunk(block_size));
    }
    return *pinning_;
  }

 private:
  static constexpr std::size_t populated_chunk = 256 * KiB;

  // Whole blocks where that is possible, so that a caller's own copy of a lease meets no border.
  static std::size_t pinned_chunk(std::size_t block_size) noexcept {
    constexpr std::size_t usual = 32 * MiB;
    const std::size_t unit = std::lcm(block_size, system_page_size());
    return unit <= 8 * usual ? divide_up(usual, unit) * unit : usual;
  }

  Region memory_;
  std::vector<std::atomic<bool>> is_populated_;
  std::mutex mutex_;
  std::unique_ptr<Pinning> pinning_;
};

}  // namespace

void populate_slots(const HeldSlots& held) {
  const Layout& layout = held.lender->layout();
  if (TierPages* pages = layout.place().kind == Kind::shm ? TierPages::of(*held.lender) : nullptr) {
    for (const Slot slot : held.slots) {
      if (slot != no_slot) {
        pages->populate(layout.piece(slot, 0));
      }
    }
  }
}

bool try_pin_slots(const HeldSlots& held, Place device) {
  TierPages* pages = TierPages::of(*held.lender);
  if (pages == nullptr) {
    return false;
  }
  const Layout& layout = held.lender->layout();
  Pinning& pinning = pages->pinning(*device_of(device), layout.block_size());
  bool has_all = true;
  for (const Slot slot : held.slots) {
    if (slot != no_slot) {
      has_all = pinning.try_pin(layout.piece(slot, 0).address, layout.block_size()) && has_all;
    }
  }
  return has_all;
}

}  // namespace tenure::transfer
