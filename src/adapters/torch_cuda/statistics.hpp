// One device's counters behind `torch.cuda.memory_stats`. Not thread-safe.
//
// Blocks are counted as they come and go. The rest changes rarely, and is sampled.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

#include "adapters/private_pools/private_pool.hpp"
#include "adapters/torch_cuda_api.hpp"
#include "tenure/allocator.hpp"

namespace tenure::adapters {

// PyTorch's StatArray. A free, which is half of all calls, changes only two of its twelve numbers.
class SizeClassCounter {
 public:
  void add(std::size_t amount, bool is_large) noexcept {
    Class& own = classes_[is_large ? 1 : 0];
    own.current += amount;
    own.added += amount;
    own.peak = std::max(own.peak, own.current);
    peak_ = std::max(peak_, current());
  }

  void subtract(std::size_t amount, bool is_large) noexcept {
    classes_[is_large ? 1 : 0].current -= amount;
  }

  void set(std::array<std::size_t, 2> small_and_large) noexcept;
  std::size_t current() const noexcept { return classes_[0].current + classes_[1].current; }
  void reset_peaks() noexcept;
  void reset_totals() noexcept;
  TorchStats::StatArray read() const noexcept;

 private:
  struct Class {
    std::size_t current = 0;
    std::size_t peak = 0;
    std::size_t added = 0;
    std::size_t at_reset = 0;
  };

  std::array<Class, 2> classes_{};
  std::size_t peak_ = 0;
};

class TorchStatistics {
 public:
  // A live block counts wherever it is, and its rounded size only while it is on the GPU.
  void add_block(std::size_t requested) noexcept {
    blocks_.add(1, PrivatePool::is_large(requested));
    requested_.add(requested, PrivatePool::is_large(requested));
  }
  void remove_block(std::size_t requested) noexcept {
    blocks_.subtract(1, PrivatePool::is_large(requested));
    requested_.subtract(requested, PrivatePool::is_large(requested));
  }
  SizeClassCounter& allocated() noexcept { return allocated_; }

  // Call it before and after memory is given back, and before each of the calls below.
  void sample(const Stats& pool, std::span<const SegmentSummary> segments);
  std::size_t foreign_bytes() const noexcept { return foreign_[0] + foreign_[1]; }

  TorchStats read() const;
  void reset_peaks() noexcept;
  void reset_totals() noexcept;

  struct Events {
    std::int64_t retries = 0;
    std::int64_t out_of_memory = 0;
    std::int64_t device_waits = 0;
    std::int64_t device_allocations = 0;
    std::int64_t device_frees = 0;
  } events;

 private:
  template <typename Action>
  void for_each_counter(Action action);

  SizeClassCounter blocks_;
  SizeClassCounter requested_;
  SizeClassCounter allocated_;
  SizeClassCounter reserved_;
  SizeClassCounter leases_;
  SizeClassCounter holes_;
  SizeClassCounter hole_bytes_;
  std::map<PoolId, SizeClassCounter> reserved_by_pool_;
  std::array<std::size_t, 2> foreign_{};
  Stats pool_;  // as last sampled
};

}  // namespace tenure::adapters
