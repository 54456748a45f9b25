// The arena of one stream: its memory, its share of the limits, and its order with the device.
//
// A lane is opened for one stream after another and outlives them all, so a thread that finds one
// without a lock only has to make sure, inside the gate, that it still `serves` its stream.
// Unless a function says otherwise, its caller holds the lane's lock.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "allocators/streams/chunks.hpp"
#include "allocators/streams/gate.hpp"
#include "allocators/streams/tally.hpp"
#include "core/pressure.hpp"
#include "core/stream_order.hpp"
#include "tenure/stream_arenas.hpp"

namespace tenure::scratch {

// No larger request can be served, and no sum of an address and a smaller one wraps.
inline constexpr std::size_t max_request = std::size_t{1} << 56;

struct Refusal {
  enum class Cause : std::uint8_t { none, stream_limit, overall_limit, source };

  Cause cause = Cause::none;
  std::size_t left = 0;

  explicit operator bool() const noexcept { return cause != Cause::none; }
};

// What all lanes share.
struct Commons {
  Commons(std::shared_ptr<Source> from, const StreamArenasOptions& chosen);

  // For a stream that has `stream_used` bytes. What is `paid` is in the overall tally already.
  Refusal check_limits(std::size_t stream_used, std::size_t size, bool paid = false) const noexcept;

  const std::shared_ptr<Source> source;
  const StreamArenasOptions options;
  const Place place;

  // Where a device can reach the bytes, queued work may rightly use them after they are freed.
  const Poison poison;

  Tally used;
  Tally reserved;
};

class alignas(64) Lane {
 public:
  struct Mark {
    Chunks::Position position;
    std::size_t used = 0;
  };

  // An allocation through the common interface, which frees them one by one.
  struct Entry {
    Mark before;
    Block block;  // empty once it is freed
    std::size_t size = 0;
  };

  struct Outcome {
    Address address = 0;
    Refusal refusal;
  };

  Lane(Commons& commons, std::uint32_t number);
  ~Lane();

  void lock() noexcept { gate_.lock(); }
  void unlock() noexcept { gate_.unlock(); }

  // These need no lock. Only the one who has a closed lane may open it.
  std::uint32_t number() const noexcept { return number_; }
  void open(Stream stream) noexcept;

  // The fast path, with no lock. If it fails, `paid` says whether the overall tally has the bytes.
  bool try_take_seated(std::size_t size, Stream stream, Address& address, bool& paid) noexcept;

  bool is_open() const noexcept { return open_.load(std::memory_order_acquire); }
  Stream stream() const noexcept { return stream_; }  // of an open lane
  bool serves(Stream stream) const noexcept { return is_open() && stream_ == stream; }
  std::size_t used() const noexcept { return used_; }
  std::size_t reserved() const noexcept { return chunks_.reserved(); }

  // Frees everything, waits for the stream, and gives the memory back.
  void close() noexcept;

  // Whether the caller has promised to say so before the stream is destroyed.
  bool promised() const noexcept { return promised_; }
  void set_promised(bool promised);

  Refusal check_limits(std::size_t size) const noexcept {
    return commons_.check_limits(used_, size);
  }
  bool must_grow(std::size_t size) const noexcept;

  // Unless it gives an address, usage is unchanged, and what was `paid` is the caller's to cancel.
  Outcome take(std::size_t size, Pressure& below, bool paid = false);

  // Opens the fast path to this thread. It comes after a `take`, which did any waiting.
  void take_seat() noexcept;

  // `note_free` names each stream that may still use the bytes, before `rewind` reclaims them.
  Mark mark() const noexcept { return {chunks_.position(), used_}; }
  void note_free(Stream stream) noexcept { order_.note_free(stream); }
  void rewind(Mark to) noexcept;
  void reset() noexcept;

  // Releases spare chunks until all lanes together reserve at most `keep` bytes.
  std::size_t trim(std::size_t keep) noexcept;

  std::vector<Entry>& entries() noexcept { return entries_; }
  std::uint32_t next_serial() noexcept { return ++serial_; }

  void check() const;

 private:
  std::optional<Chunk> try_fetch(std::size_t rounded);
  void wait_for_reuse();

  // What the fast path touches comes first.
  Commons& commons_;
  std::atomic<std::size_t> room_{0};  // aligned; within both the chunk and the stream's limit
  Stream stream_;
  std::size_t used_ = 0;
  Chunks chunks_;
  Gate gate_;

  std::atomic<bool> open_{false};
  bool promised_ = false;
  bool rewound_ = false;  // since the host last waited
  std::uint32_t number_;
  std::uint32_t serial_ = 0;
  std::size_t peak_used_ = 0;  // as of the last rewind
  StreamOrder order_;
  std::vector<Entry> entries_;
};

inline bool Lane::try_take_seated(std::size_t size, Stream stream, Address& address,
                                  bool& paid) noexcept {
  Gate::Seat* const seat = gate_.seat();
  if (seat == nullptr || !seat->is_mine() || size - 1 >= room_.load(std::memory_order_relaxed))
      [[unlikely]] {
    return false;
  }
  seat->enter();
  paid = commons_.used.try_add(size);
  if (!paid || gate_.seat() != seat) [[unlikely]] {
    seat->leave();
    return false;
  }
  // Another thread may have come and gone since the look above.
  const std::size_t room = room_.load(std::memory_order_relaxed);
  if (size > room || stream_ != stream) [[unlikely]] {
    seat->leave();
    return false;
  }
  const std::size_t rounded = align_up(size, commons_.options.alignment);
  room_.store(room - rounded, std::memory_order_relaxed);
  used_ += size;
  address = chunks_.bump(rounded);
  commons_.poison.lift(address, size);
  seat->leave();
  return true;
}

}  // namespace tenure::scratch
