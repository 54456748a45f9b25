#include "adapters/default_limit.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "adapters/api.hpp"
#include "adapters/device_allocator.hpp"
#include "base/arithmetic.hpp"
#include "base/home.hpp"
#include "base/undo.hpp"
#include "c_api/handle.hpp"
#include "os/lock.hpp"
#include "os/memory.hpp"
#include "storage/cuda/gpu.hpp"
#include "storage/file/disk_setup.hpp"
#include "tenure/pool.hpp"

namespace tenure::adapters {
namespace {

// The ranks that share this machine, as torchrun and the MPI launchers tell them.
std::size_t local_ranks() noexcept {
  for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}) {
    std::size_t ranks = 0;
    if (const char* const text = ::secure_getenv(name)) {
      std::from_chars(text, text + std::strlen(text), ranks);
    }
    if (ranks != 0) {
      return ranks;
    }
  }
  return 1;
}

class DefaultLimit {
 public:
  // A smaller request does not read the clock.
  static constexpr std::size_t min_request = 4 * KiB;

  explicit DefaultLimit(std::shared_ptr<Pool> pool)
      : pool_(std::move(pool)), ceiling_(pool_->capacity()), applied_(ceiling_) {
    update();
  }

  // A failure to measure leaves the limit as it is.
  void refresh() noexcept {
    if (Clock::now() >= due_.load(std::memory_order_relaxed) && lock_.try_lock()) {
      const std::lock_guard guard(lock_, std::adopt_lock);
      succeeds([&] { update(); });
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::size_t fastest_growth_per_ms = 16 * MiB;  // of a container's memory

  void update() {
    const Clock::time_point start = Clock::now();
    const std::size_t reserved = pool_->stats().reserved_bytes;
    const bool on_gpu = pool_->place().kind == Kind::cuda;
    const std::size_t limit = on_gpu ? device_limit(reserved) : host_limit(reserved);

    // Measuring takes at most 1/200 of the time, or 1/20 while the pool is still growing.
    const Clock::time_point now = Clock::now();
    cost_ = std::min(cost_, now - start);  // the least, since the thread may have been preempted
    const std::chrono::milliseconds until_full(
        std::min<std::size_t>(saturating_subtract(limit, reserved) / fastest_growth_per_ms, 1000));
    const int factor = reserved > std::exchange(last_reserved_, reserved) ? 20 : 200;
    due_ = now + std::clamp<Clock::duration>(factor * cost_, until_full, std::chrono::seconds(1));
    apply(limit);
  }

  // The margin is for kernels that are loaded lazily, and the handles of cuBLAS, cuDNN and NCCL.
  std::size_t device_limit(std::size_t reserved) const {
    const cuda::Gpu& gpu = cuda::Gpu::at(pool_->place().index);
    const std::size_t total = gpu.total_memory();
    const std::size_t margin = std::min(total / 8, 512 * MiB + total / 64);
    return saturating_subtract(reserved + gpu.free_memory(), margin);
  }

  // The margin is for the program's code, the pages of far memory in use, and sudden growth.
  //
  // Reserved pages that were never written take no memory yet, and nothing cheap tells how many
  // there are. So the process's other data counts at the most that it was seen to take, which also
  // leaves room for scratch space that comes and goes with each step.
  std::size_t host_limit(std::size_t reserved) {
    const MemoryRoom room = memory_room();
    const std::size_t own = anonymous_memory();
    outside_ = std::clamp(outside_, saturating_subtract(own, reserved), own);
    const std::size_t tensors = own != 0 ? own - outside_ : reserved;
    const std::size_t margin = std::min({room.total / 4, 128 * MiB + room.total / 16, 8 * GiB});
    // What a forked child has inherited cannot move, and its parent may have left it no headroom.
    if (std::exchange(fork_depth_, fork_depth()) != fork_depth()) {
      floor_ = reserved + margin / 16;
    }
    if (room.available < margin) {
      return saturating_subtract(tensors, margin - room.available);
    }
    return std::min(tensors + (room.available - margin) / ranks_, (room.total - margin) / ranks_);
  }

  // Small changes are ignored, since lowering the limit may evict blocks and wait for the device.
  void apply(std::size_t limit) {
    if (const std::size_t present = pool_->capacity(); present != applied_) {
      ceiling_ = applied_ = present;  // the program has set a limit of its own
    }
    limit = std::min(std::max(limit, floor_), ceiling_);
    const std::size_t change = std::max(limit, applied_) - std::min(limit, applied_);
    if (change > std::min(applied_ / 128, 128 * MiB)) {
      const Undo in_any_case([&] { applied_ = pool_->capacity(); });
      pool_->set_limit(limit);
    }
  }

  const std::shared_ptr<Pool> pool_;
  const std::size_t ranks_ = local_ranks();
  std::atomic<Clock::time_point> due_{};

  Lock lock_;  // protects the rest
  std::uint32_t fork_depth_ = fork_depth();
  std::size_t floor_ = 16 * MiB;
  std::size_t ceiling_;
  std::size_t applied_;
  Clock::duration cost_ = std::chrono::milliseconds(5);
  std::size_t last_reserved_ = 0;
  std::size_t outside_ = 0;  // this process's anonymous memory outside the pool
};

// Like the allocators, they are never destroyed.
std::atomic<DefaultLimit*> default_host_limit = nullptr;
std::array<std::atomic<DefaultLimit*>, DeviceAllocator::max_devices> default_device_limits{};

void refresh_limit(DefaultLimit* limit, std::size_t request) noexcept {
  if (limit != nullptr && request >= DefaultLimit::min_request) {
    limit->refresh();
  }
}

std::size_t free_disk_space(const Spec& disk) {
  const auto dir = std::find_if(disk.options.begin(), disk.options.end(),
                                [](const Spec::Option& option) { return option.key == "dir"; });
  const std::string path = dir != disk.options.end() ? expand_home(dir->value) : "";
  return space_around(File(::open(path.c_str(), O_PATH | O_CLOEXEC))).free;
}

}  // namespace

void refresh_host_limit(std::size_t request) noexcept {
  refresh_limit(default_host_limit, request);
}

void refresh_device_limit(int device, std::size_t request) noexcept {
  refresh_limit(default_device_limits[device], request);
}

bool has_default_limit(int device) noexcept {
  return default_device_limits[device] != nullptr;
}

// Each GPU has far memory of its own, whether one process drives them all or each has a rank.
std::size_t default_far_capacity(const Spec& far) {
  const std::size_t gpus = far.name == "pinned" ? cuda::Driver::get().device_count() : 0;
  const std::size_t free = far.name == "disk" ? free_disk_space(far) : memory_room().available;
  return free / 4 * 3 / std::max(local_ranks(), gpus);
}

// Gives the allocator's pool a default limit. Call it once for a place. Returns a `tenure_status`.
TENURE_ADAPTERS_API int tenure_adapters_use_default_limit(tenure_allocator* handle) {
  return c_api::guarded([&] {
    std::shared_ptr<Pool> pool = as_pool(c_api::required(handle, "the allocator")->allocator);
    const Place place = pool->place();
    auto& slot =
        place.kind == Kind::cuda ? default_device_limits.at(place.index) : default_host_limit;
    slot = new DefaultLimit(std::move(pool));
  });
}

}  // namespace tenure::adapters
