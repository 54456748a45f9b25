// Blocks that a framework has freed, but that cannot be freed on their stream yet.
//
// A framework frees a block on the stream that allocated it. Its own allocator does not touch the
// stream at that point, so a program may already have destroyed an external stream. Such a block
// waits here until the same stream allocates again, or until the host has waited for the device.
//
// Not thread-safe, except for `is_watching` and `note_capture_ended`.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

namespace tenure::adapters {

class DeferredFrees {
 public:
  // The driver's id, which is never reused as a handle is. A capturing stream cannot be asked.
  using StreamId = std::optional<std::uint64_t>;

  // No stream has this id, so its blocks leave only after a wait for the device.
  static constexpr std::uint64_t any_stream = ~std::uint64_t{0};

  // Notes a live block of an external stream, or of `any_stream`.
  void watch(void* pointer, StreamId stream) {
    watched_[pointer] = {stream, captures_ended_};
    is_watching_ = true;
  }

  bool is_watching() const noexcept { return is_watching_.load(std::memory_order_relaxed); }

  void note_capture_ended() noexcept { ++captures_ended_; }

  // False if the block's stream is known to exist, so that the caller can free it now.
  bool try_defer(void* pointer, bool any_capture) {
    const std::optional<Origin> origin = unwatch(pointer);
    // A stream exists for as long as the capture in which it allocated the block is open.
    if (!origin || (!origin->stream && any_capture && origin->captures_ended == captures_ended_)) {
      return false;
    }
    deferred_[origin->stream].push_back(pointer);
    return true;
  }

  // Removes and returns the deferred blocks of one stream.
  std::vector<void*> take(std::uint64_t stream) {
    auto entry = deferred_.extract(stream);
    return entry ? std::move(entry.mapped()) : std::vector<void*>();
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const auto& [stream, pointers] : deferred_) {
      for (void* const pointer : pointers) {
        visit(pointer);
      }
    }
  }

  bool empty() const noexcept { return deferred_.empty(); }
  void clear() noexcept { deferred_.clear(); }

 private:
  struct Origin {
    StreamId stream;
    std::uint64_t captures_ended = 0;  // before the allocation
  };

  std::optional<Origin> unwatch(void* pointer) {
    const auto entry = watched_.extract(pointer);
    is_watching_ = !watched_.empty();
    return entry ? std::optional(entry.mapped()) : std::nullopt;
  }

  std::unordered_map<void*, Origin> watched_;
  std::atomic<bool> is_watching_ = false;
  std::unordered_map<StreamId, std::vector<void*>> deferred_;
  std::atomic<std::uint64_t> captures_ended_ = 0;
};

}  // namespace tenure::adapters
