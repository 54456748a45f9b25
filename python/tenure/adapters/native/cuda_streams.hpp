// Fits the streams that frameworks use to the pool's rules, for one device. Thread-safe.
//
// A framework frees a block on the stream that allocated it. Its own allocator never touches that
// stream then, so a program may have destroyed one that it only lent to the framework. Such a block
// is held here until that stream allocates again, or until the whole device has been waited for.
//
// A stream that lasts as long as the process is registered, so work on it calls no driver.
//
// PyTorch and CuPy reuse a block only on its own stream, and programs rely on that. So their first
// allocation confines the pool. Another policy cannot be confined, and there the host waits for the
// device whenever a stream allocates after another has freed.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "cuda_context.hpp"
#include "tenure/tenure.h"

namespace tenure::adapters {

// How long a block's stream is known to exist. _cuda.py has the same values. RMM's, which are
// `ordered`, last until the free, and that comes after all of the block's uses.
enum class StreamLife { until_free = 0, unknown = 1, process = 2, ordered = 3 };

class CudaStreams {
 public:
  CudaStreams(int device, tenure_allocator* pool, const CudaContext& context)
      : device_(device), pool_(pool), context_(context) {}

  // Throws if it fails, even after the held blocks have gone back.
  void* allocate(std::size_t size, void* stream, StreamLife life);
  void free(void* pointer, void* stream);

  // Holds a block that work on any stream may still use.
  void free_after_device(void* pointer);

  // Waits for the device and frees the held blocks. False if there are none, or a capture is open.
  bool release_held();
  std::size_t held_bytes() const;

  void capture_begins() noexcept;
  void capture_ended() noexcept;

 private:
  struct Borrowed {
    std::optional<std::uint64_t> stream_id;  // none if it was capturing
    std::uint64_t captures_ended = 0;        // before the allocation
  };

  enum class Reuse { stream_ordered, confined, after_device };

  void confine();
  void wait_for_other_streams(void* stream);
  void give_back(void* pointer, void* stream);  // needs the lock
  void* allocate_or_release(std::size_t size, void* stream);
  void* allocate_borrowed(std::size_t size, void* stream);
  void keep(void* stream);
  bool hold(void* pointer);

  const int device_;
  tenure_allocator* const pool_;
  const CudaContext& context_;

  mutable std::mutex mutex_;  // never held while allocating, which may run a callback
  std::unordered_set<void*> registered_;
  std::unordered_map<void*, Borrowed> borrowed_;
  std::atomic<std::size_t> borrowed_count_ = 0;
  std::unordered_map<std::optional<std::uint64_t>, std::vector<void*>> held_;
  std::atomic<Reuse> reuse_ = Reuse::stream_ordered;
  std::unordered_set<void*> freers_;  // since the device was last waited for, if that is the rule
  int open_captures_ = 0;
  std::uint64_t captures_ended_ = 0;
};

}  // namespace tenure::adapters
