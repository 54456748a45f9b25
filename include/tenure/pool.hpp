// The general allocator: any sizes in any order, with almost no waste and, once a repeating
// workload is warm, no driver calls. docs/pool.md explains how, and docs/statistics.md each figure.
//
// Blocks are aligned to 256 bytes. Thread-safe. Allocating and freeing take constant time in the
// usual case. Destroying the pool releases all of its memory, live blocks included.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "tenure/allocator.hpp"
#include "tenure/source.hpp"

namespace tenure {

struct PoolOptions {
  std::size_t limit = unlimited;  // on reserved bytes
  std::size_t reserve = 0;        // taken from the source at once
  bool freeze = false;            // as soon as that is done

  // How far reserved bytes may pass the live peak before the pool stitches, or lets one stream wait
  // for another. By default 1% of that peak, and at least 8 MiB.
  std::optional<std::size_t> slack{};

  bool stitching = true;
  bool wait = true;  // false: the host waits for no fence, and fails or gives back less instead

  // Whether each thread or stream gets memory of its own to allocate from, which scales and wastes
  // more. By default these thread caches are used only under lock contention.
  std::optional<bool> lanes{};

  bool confine = false;  // as after `Pool::confine_to_streams`

  // On `host` and `shm`, free pages go back to the system after a few seconds, from a background
  // thread, and at once where keeping them would raise the process's peak.
  bool decay = true;

  // The size of the physical handles on a CUDA device. One live byte pins a whole handle, and each
  // handle costs driver calls. By default 16 MiB: less in a small pool, up to 32 for large blocks.
  std::optional<std::size_t> handle_size{};
};

struct PoolStats : Stats {
  std::size_t limit_bytes = 0;
  std::size_t live_blocks = 0;
  std::size_t pending_bytes = 0;  // free, but queued work may still use them
  std::size_t graph_bytes = 0;    // held for graphs, and in no live block
  std::size_t paused_bytes = 0;   // in no other figure
  std::size_t rounding_bytes = 0;
  std::uint64_t allocations = 0;           // served so far
  std::uint64_t stitched_allocations = 0;  // of those, the ones that were stitched
  std::uint64_t failed_allocations = 0;
  std::uint64_t invalid_frees = 0;
  std::uint64_t stream_waits = 0;
  std::uint64_t host_waits = 0;
  std::size_t views = 0;  // the stitched mappings that exist now, in use or kept
  std::size_t view_bytes = 0;
};

enum class PauseMode { discard, save };

// What lies behind a block. RDMA and legacy IPC want a single allocation of the driver's.
struct BlockBacking {
  enum class Kind { storage = 0, pages = 1, stitched_pages = 2 };  // as in C

  Kind kind = Kind::storage;
  std::size_t allocations = 0;  // the storage, or each physical handle that the block touches
  Region region;                // of those, at the block's addresses
};

class TENURE_API Pool final : public Allocator {
 public:
  static constexpr std::size_t alignment = 256;

  // Is given the size of a request that is about to fail. It may use the pool, and returns true to
  // have the request tried again. What it throws reaches whoever asked.
  using PressureCallback = std::function<bool(std::size_t size)>;

  explicit Pool(std::shared_ptr<Source> source, PoolOptions options = {});
  ~Pool() override;

  [[nodiscard]] Block try_allocate(std::size_t size, Stream stream = {}) override;
  bool free(Block block, Stream stream = {}) noexcept override;
  void mark_used(Block block, Stream stream) override;
  std::size_t trim(std::size_t keep = 0) override;
  void register_stream(Stream stream) override;
  void retire_stream(Stream stream) override;

  // From now on, freed bytes go only to the stream that they were freed on, as with PyTorch's and
  // CuPy's allocators, until the pool has waited for the whole device: at its limit, or to trim.
  void confine_to_streams();

  // As `try_allocate` in a frozen pool, so it changes no mapping. Nor does it wait, run the
  // pressure callback or count a refusal. It is for callers that would rather free something than
  // stitch.
  [[nodiscard]] Block try_allocate_mapped(std::size_t size, Stream stream = {});

  // For dense blocks that keep a pool on `host` at its limit, as under an `Offloader`. From now on
  // it uses huge pages, and moves free pages to where they are needed, so that a block takes no
  // page fault. Free pages go back only once the pool is idle. On other memory it does nothing.
  void recycle_pages();

  // Gives back what it can of any excess. Live blocks stay, and nothing grows until the rest fits.
  void set_limit(std::size_t limit);

  // Replaces the callback; an empty one removes it.
  void on_pressure(PressureCallback callback);

  // Grows to at least this many reserved bytes, or throws `OutOfMemory`.
  void reserve(std::size_t size);

  // A frozen pool neither takes, maps nor gives back memory: a request that would need that fails.
  void freeze();
  void thaw();

  // Gives back the memory of the live blocks with this tag, and keeps their addresses. It waits for
  // the device first. Both return the bytes of the blocks that they changed, and change all of them
  // or none. `resume` throws `OutOfMemory` if there is no room.
  std::size_t pause(std::string_view tag, PauseMode mode = PauseMode::discard);
  std::size_t resume(std::string_view tag);

  // For any address inside a live block. Throws `not_found` for others. It searches, so it is slow.
  BlockBacking backing_of(const void* pointer) const;

  // Where the reserved bytes are, in address order, with neighbours joined. Memory that is mapped
  // twice is listed where it is used: at a stitched block, a graph's memory or a growing buffer.
  std::vector<Region> reserved_regions() const;

  // The peaks in the statistics start again from the present figures. Placement is not affected.
  void reset_peaks();

  Place place() const noexcept override;
  std::string name() const override;
  std::size_t capacity() const noexcept override;
  Stats stats() const override;
  PoolStats pool_stats() const;  // it walks the blocks and polls the streams; `stats` does neither
  std::vector<NamedStat> named_stats() const override;
  std::vector<TagStat> tag_stats() const override;
  void check() const override;
  OutOfMemory out_of_memory(std::size_t size) const override;

 private:
  friend class GraphCapture;
  friend class GraphMemory;
  friend class GrowingBuffer;

  PointerAllocator* own_pointer_interface() noexcept override;

  class State;
  std::unique_ptr<State> state_;
};

// The pool that an allocator is, or wraps. Throws `invalid_configuration` if it is another policy.
TENURE_API std::shared_ptr<Pool> as_pool(const std::shared_ptr<Allocator>& allocator);

}  // namespace tenure
