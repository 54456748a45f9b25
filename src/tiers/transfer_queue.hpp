// The work of a store's background threads, and the queues in which it waits. The store's lock
// guards all of it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <unordered_map>

#include "tenure/storage.hpp"
#include "tiers/block_index.hpp"

namespace tenure {

class Level;

// A call of an outer tier that runs on a background thread, so that its caller can stop waiting.
struct TierCall {
  std::function<void(OuterTier&)> run;  // it owns all that it uses
  std::exception_ptr error{};           // to be read once it is done
  bool done = false;
};

enum class Task : std::uint8_t {
  copy,
  relay,  // a load from a local tier, which a copy to a shared tier then follows
  erase,
  check,  // whether a shared tier still has the block
  call,
};

struct BlockMove {
  Task task = Task::copy;
  BlockId id{};
  std::optional<Key> parent{};
  Level* from = nullptr;  // only for a copy or a relay
  Slot from_slot = no_slot;
  Level* to = nullptr;
  Slot to_slot = no_slot;
  LayoutTag layout = any_layout;

  bool owed = false;        // `flush` answers for it
  bool pinned = false;      // it keeps `from_slot` from being evicted
  bool counted = false;     // against the length of its queue
  bool replaces = false;    // a shared tier still has an erased block under this id
  bool overwrites = false;  // an evicted block
  bool cancelled = false;   // a load that has lost its slot

  // Orders it for `flush`. Work that follows from other work keeps that one's ticket.
  std::uint64_t ticket = 0;
  std::shared_ptr<TierCall> call{};
  std::shared_ptr<Storage> relayed{};  // the block, between its relay and the end of its copy
};

class TransferQueue {
 public:
  using Clock = std::chrono::steady_clock;

  explicit TransferQueue(Activity served) : activity(served) {}

  void push(const BlockMove& move) {
    waiting.push_back(move);
    counted += move.counted ? 1 : 0;
    wake.notify_one();
  }

  BlockMove take(std::size_t index) noexcept {
    BlockMove move = std::move(waiting[index]);
    waiting.erase(waiting.begin() + static_cast<std::ptrdiff_t>(index));
    counted -= move.counted ? 1 : 0;
    return move;
  }

  // Changes whenever the tier gets on with this queue's work.
  std::uint64_t progress(const OuterTier& tier) const noexcept {
    return turns_ + tier.progress(activity);
  }

  void begin_call() noexcept {
    ++calls_;
    ++turns_;
  }

  void end_call() noexcept {
    --calls_;
    ++turns_;
  }

  // For how long the tier has been seen to stand still inside a call. Only waiting callers look, so
  // a store that keeps up never reads the clock.
  std::optional<Clock::duration> silence(const OuterTier& tier, Clock::time_point now) noexcept {
    if (const std::uint64_t count = progress(tier); count != seen_progress_) {
      seen_progress_ = count;
      seen_at_ = now;
    }
    return calls_ != 0 ? std::optional(now - seen_at_) : std::nullopt;
  }

  std::uint64_t seen_progress() const noexcept { return seen_progress_; }

  const Activity activity;
  std::deque<BlockMove> waiting;
  std::size_t counted = 0;
  std::condition_variable wake;
  std::optional<std::uint64_t> stalled_at;  // its progress when it was found stalled

 private:
  std::size_t calls_ = 0;
  std::uint64_t turns_ = 0;
  std::uint64_t seen_progress_ = 0;
  Clock::time_point seen_at_{};
};

// Work that has no slot in its tier yet: one entry for each block, the oldest first.
class Backlog {
 public:
  using Iterator = std::list<BlockMove>::iterator;

  bool empty() const noexcept { return entries_.empty(); }
  std::size_t size() const noexcept { return entries_.size(); }
  Iterator begin() noexcept { return entries_.begin(); }
  Iterator end() noexcept { return entries_.end(); }

  Iterator find(const BlockId& id) noexcept {
    const auto found = empty() ? index_.end() : index_.find(id);
    return found != index_.end() ? found->second : end();
  }

  bool contains(const BlockId& id) noexcept { return find(id) != end(); }

  // An entry that is there already keeps its place, and becomes owed if this one is.
  BlockMove& add(const BlockMove& move) {
    if (const auto found = find(move.id); found != end()) {
      found->owed = found->owed || move.owed;
      return *found;
    }
    std::list<BlockMove> entry{move};
    index_.emplace(move.id, entry.begin());
    entries_.splice(end(), entry);
    return entries_.back();
  }

  Iterator erase(Iterator entry) noexcept {
    index_.erase(entry->id);
    return entries_.erase(entry);
  }

  void erase(const BlockId& id) noexcept {
    if (const auto found = find(id); found != end()) {
      erase(found);
    }
  }

 private:
  std::list<BlockMove> entries_;
  std::unordered_map<BlockId, Iterator, BlockHash> index_;
};

}  // namespace tenure
