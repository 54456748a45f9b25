// The stream rules that every allocator shares: freed memory may still be in use by queued work.
//
// An allocator uses it in one of two ways.
//
// - For all its free memory at once: `note_free` at each free, and `before_use` before each
//   allocation, which makes that stream wait, on the device, for whatever the others have freed.
//   On the default stream and on registered ones a fence is recorded only when another stream needs
//   it, so work that keeps to one such stream makes no driver call. Any other stream may be
//   destroyed at any time, so its fence is recorded at the free.
// - Block by block: `fence_at_free`, kept with the block.
//
// Where the host can address the memory, it may write to a new block at once, so there no wait on a
// stream is enough: the block's fence must have passed. Not thread-safe.
#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "core/device.hpp"

namespace tenure {

class StreamOrder {
 public:
  explicit StreamOrder(Place place);

  // False where no device can reach the place. Only registering then does anything.
  bool queued() const noexcept { return device_ != nullptr; }
  bool host_writes() const noexcept { return place_.host_accessible(); }

  // Throw `already_registered` and `not_registered`.
  void register_stream(Stream stream);
  void retire_stream(Stream stream);

  // Whether the stream is sure to last, so that its fences can be recorded later. Only if `queued`.
  bool is_lazy(Stream stream) const noexcept;

  // A number that no other stream ever has. Throws `operation_failed` if it finds the stream
  // capturing; the default stream and registered ones are not asked.
  std::uint64_t identify(Stream stream) const;

  void note_free(Stream stream) noexcept;
  void before_use(Stream stream);

  // What `finish_frees` would wait for, so that the caller can first do that without its lock.
  std::vector<Fence> unfinished_frees() const;

  // The host waits for all that was noted. One of these comes before anything is unmapped or
  // released. The first throws if it cannot, as while one of those streams is capturing.
  void finish_frees();
  void wait_for_frees() noexcept;

  // Where none can be recorded, it is one that passes only by waiting for every device.
  Fence fence_at_free(Stream stream) const noexcept;

 private:
  struct Freer {
    std::uint64_t id = 0;
    Stream stream;
    bool unrecorded = false;  // it has freed since `fence`
    Fence fence{};
    std::vector<std::uint64_t> waiters{};  // the streams that `fence` holds already
  };

  Freer& freer(std::uint64_t id, Stream stream);

  Place place_;
  Device* device_;
  Fence everything_;
  std::set<Stream> registered_;
  std::vector<Freer> freers_;
  bool lost_track_ = false;  // a free could not be noted
};

}  // namespace tenure
