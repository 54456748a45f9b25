// One block size's ordered tiers, and the search for a block among them. Nothing here moves a
// block.
//
// A store with no tier in memory gets a small host buffer as an extra, last tier, so there is
// always one to lend from. The list never changes, and may be read without the store's mutex.
#pragma once

#include <bitset>

#include "tiers/store/tier_state.hpp"

namespace tenure::store {

inline constexpr std::size_t max_tiers = 63;
using TierSet = std::bitset<max_tiers + 1>;

// Throws `out_of_bounds` unless a caller's tier number is below the count.
void require_tier(std::size_t number, std::size_t count);

class TierStack {
 public:
  using Tiers = std::span<TierState* const>;

  // If it needs a buffer and is given none, it makes its own.
  TierStack(const OpenTiers& tiers, std::shared_ptr<OpenTier> buffer, StoreOptions options);

  const StoreOptions& options() const noexcept { return options_; }
  LayoutDigest layout() const noexcept { return layout_; }

  Tiers all() const noexcept { return all_; }
  Tiers configured() const noexcept { return all().first(configured_); }  // all but the buffer
  Tiers in_memory() const noexcept { return in_memory_; }
  Tiers local() const noexcept { return local_; }
  Tiers shared() const noexcept { return shared_; }
  bool is_buffer(const TierState& tier) const noexcept { return tier.number == configured_; }

  // These take a caller's tier number, and throw if it is wrong. The second gives the tier in
  // memory that serves leases and drafts, by default the first.
  TierState& at(std::size_t number) const;
  TierState& lending_tier(std::optional<std::size_t> number = {}) const;

  // The first tier that has the block or is about to. It does not ask the shared tiers. The buffer
  // adds no capacity, but stands in for a shared tier, which lacks a block until its upload ends.
  TierState* holder(const BlockId& id) const noexcept {
    for (TierState* tier : all_) {
      if (tier->has(id)) {
        return !is_buffer(*tier) ? tier : shared_.empty() ? nullptr : shared_.front();
      }
    }
    return nullptr;
  }

  // The first shared tier that recently said it has the block.
  TierState* shared_holder(const BlockId& id, TierSet avoided = {}) const noexcept;

  bool is_stored(const BlockId& id) const noexcept {
    return holder(id) != nullptr || shared_holder(id) != nullptr;
  }

  // The best tier to copy the block from. Host memory comes first, since it spares the device and
  // needs no staging, and then other memory. A local tier is filled only from memory.
  TierState* source_of(const BlockId& id, const TierState& to, TierSet avoided = {}) const noexcept;

  // A reliable copy is one that has not failed to load, and does not wait for a slow tier.
  static bool is_reliable(const TierState& tier, Slot slot) noexcept {
    return tier.table[slot].state != SlotState::suspect && !tier.awaits_slow_load(slot);
  }
  bool has_reliable_copy(const BlockId& id) const noexcept;

  bool has_other_layout(const BlockId& id, LayoutDigest layout) const noexcept;

  // Marks every copy as recently used, and tells the tables its parent.
  void refresh(const BlockId& id, const std::optional<Key>& parent) noexcept;

  // Tickets order the jobs of all tiers.
  std::uint64_t next_ticket() noexcept { return ++last_ticket_; }
  std::uint64_t last_ticket() const noexcept { return last_ticket_; }

  void check() const;

 private:
  TierState& add(std::shared_ptr<OpenTier> tier, const StoreOptions& options);

  StoreOptions options_;
  std::size_t configured_;
  std::vector<std::unique_ptr<TierState>> owned_;
  std::vector<TierState*> all_, in_memory_, local_, shared_;
  LayoutDigest layout_ = any_layout;
  std::uint64_t last_ticket_ = 0;
};

// What one part of the store keeps for each tier.
template <typename T>
class PerTier {
 public:
  explicit PerTier(const TierStack& tiers) : values_(tiers.all().size()) {}
  T& operator[](const TierState& tier) noexcept { return values_[tier.number]; }

 private:
  std::vector<T> values_;
};

}  // namespace tenure::store
