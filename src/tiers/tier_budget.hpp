// Shares one tier's bytes among its block sizes. Plain logic, with no bytes and no waiting.
//
// A size owns slots, used or free. It gets more while the tier has room. After that it takes room
// from another size if what that one would evict is clearly older than what it would evict itself,
// which approaches one LRU order over all sizes. Not thread-safe.
#pragma once

#include <optional>
#include <vector>

#include "tiers/block_index.hpp"
#include "tiers/tier_clock.hpp"

namespace tenure {

// The slots of one block size in the tier.
class Occupant {
 public:
  explicit Occupant(std::size_t size) noexcept : block_size(size) {}

  virtual std::size_t slots() const noexcept = 0;

  // The slot that it would reuse next, or `no_slot`.
  virtual Slot victim() noexcept = 0;

  // Of a slot that it owns. There is no age while that is held, and a busy one has to be waited
  // for.
  virtual std::optional<Age> age(Slot slot) const noexcept = 0;
  virtual bool is_followed(Slot slot) const noexcept = 0;  // other blocks need its block
  virtual bool is_busy(Slot slot) = 0;

  // Of the slots that it does not own: one that it could take, and a bound on all that it could.
  virtual Slot vacant_slot() const noexcept = 0;
  virtual std::size_t reach() const noexcept = 0;

  // False once the tier has proved to have less room than its size.
  virtual bool may_grow() const noexcept = 0;

  // It gains a free slot, or loses one with any block in it. One that throws changes nothing.
  virtual void admit(Slot slot) = 0;
  virtual void surrender(Slot slot) = 0;

  const std::size_t block_size;

 protected:
  ~Occupant() = default;

 private:
  friend class TierBudget;

  double peak_age_ = 0;  // of its recent victims
};

// Counts bytes only, which suits a tier where each size has its own addresses, such as its own
// file.
class TierBudget {
 public:
  enum class Grant {
    admitted,
    busy,     // ask again when a transfer has ended
    refused,  // it has to evict a block of its own
  };

  explicit TierBudget(std::size_t size) noexcept : size_(size), clock_(size) {}
  TierBudget(const TierBudget&) = delete;
  TierBudget& operator=(const TierBudget&) = delete;
  virtual ~TierBudget() = default;

  std::size_t size() const noexcept { return size_; }
  TierClock& clock() noexcept { return clock_; }
  bool is_shared() const noexcept { return occupants_.size() > 1; }

  void join(Occupant& occupant) { occupants_.push_back(&occupant); }
  virtual void leave(Occupant& occupant) noexcept { std::erase(occupants_, &occupant); }

  // Tries to admit one more slot to a size that has no free one.
  virtual Grant grow(Occupant& taker);

  // Takes the oldest slots away until the rest fit, for a tier that has just opened.
  void trim();

  virtual void check() const;

 protected:
  struct Victim {
    Occupant* owner = nullptr;
    Slot slot = no_slot;
    Age age = 0;
  };

  const std::vector<Occupant*>& occupants() const noexcept { return occupants_; }
  std::size_t owned_bytes() const noexcept;
  std::optional<Victim> oldest_victim(const Occupant* except) const noexcept;

  // How old another size's block has to be to make way for the taker's. None if that has nothing to
  // evict, so that any will do.
  static std::optional<Age> threshold(Occupant& taker) noexcept;

 private:
  std::size_t size_;
  TierClock clock_;
  std::vector<Occupant*> occupants_;
};

}  // namespace tenure
