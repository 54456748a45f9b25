// The limit on one GPU's tensors: the lower of the spec's and the program's. Memory from a private
// pool's own allocator counts against it, and the device's pool gets the rest. Thread-safe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/undo.hpp"
#include "storage/cuda/gpu.hpp"
#include "tenure/pool.hpp"

namespace tenure::adapters {

class DeviceLimit {
 public:
  explicit DeviceLimit(std::shared_ptr<Allocator> allocator) : allocator_(std::move(allocator)) {
    const std::size_t capacity = allocator_->policy().capacity();
    if (capacity < cuda::Gpu::at(allocator_->place().index).total_memory()) {
      limit_ = spec_limit_ = capacity;
    }
  }

  // Throws unless the allocator is a pool.
  void set(std::size_t limit) {
    const std::lock_guard guard(mutex_);
    limit_ = std::min(limit, spec_limit_);
    apply();
  }

  // The bytes count until the result is destroyed. Null if the pool has reserved too much for that.
  std::shared_ptr<void> try_charge(std::size_t size) {
    std::unique_lock guard(mutex_);
    if (allocator_->policy().stats().reserved_bytes + charged_ + size > limit_) {
      return nullptr;
    }
    change_charge(size);
    guard.unlock();
    return {this, [size](DeviceLimit* limit) {
              const std::lock_guard relocked(limit->mutex_);
              limit->change_charge(0 - size);
            }};
  }

 private:
  void apply() {
    as_pool(allocator_)
        ->set_limit(limit_ != unlimited ? saturating_subtract(limit_, charged_) : unlimited);
  }

  void change_charge(std::size_t change) noexcept {
    charged_ += change;
    if (limit_ != unlimited) {
      succeeds([&] { apply(); });
    }
  }

  const std::shared_ptr<Allocator> allocator_;
  std::size_t spec_limit_ = unlimited;

  std::mutex mutex_;
  std::size_t limit_ = unlimited;
  std::size_t charged_ = 0;
};

}  // namespace tenure::adapters
