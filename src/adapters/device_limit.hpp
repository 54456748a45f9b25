// The limit on one GPU's tensors: the lower of the spec's and the program's. Memory from a private
// pool's own allocator counts against it, and the device's pool gets the rest. Thread-safe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/undo.hpp"
#include "storage/cuda/gpu.hpp"
#include "tenure/pool.hpp"

namespace tenure::adapters {

class DeviceLimit {
 public:
  // A default limit follows the device's free memory, and so allows for other allocators by itself.
  DeviceLimit(std::shared_ptr<Allocator> allocator, bool has_default)
      : allocator_(std::move(allocator)) {
    const std::size_t capacity = allocator_->policy().capacity();
    if (!has_default && capacity < cuda::Gpu::at(allocator_->place().index).total_memory()) {
      limit_ = spec_limit_ = capacity;
    }
  }

  // Throws unless the allocator is a pool.
  void set(std::size_t limit) {
    const std::lock_guard guard(mutex_);
    limit_ = std::min(limit, spec_limit_);
    apply();
  }

  // Lifts a default limit.
  void reapply() {
    const std::lock_guard guard(mutex_);
    apply();
  }

  // The bytes count until the result is destroyed. Throws `OutOfMemory`.
  std::shared_ptr<void> charge(std::size_t size) {
    std::unique_lock guard(mutex_);
    if (const std::size_t used = allocator_->policy().stats().reserved_bytes + charged_;
        used + size > limit_) {
      throw OutOfMemory(ErrorCode::out_of_memory, "a MemPool's own allocator may not take " +
                                                      format_size(size) + ": the limit is " +
                                                      format_size(limit_) + ", and " +
                                                      format_size(used) + " are in use");
    }
    change_charge(size);
    guard.unlock();
    return {this, [size](DeviceLimit* limit) {
              const std::lock_guard relocked(limit->mutex_);
              limit->change_charge(0 - size);
            }};
  }

  // To follow the pool's error, which knows only the pool's share of the limit. It may be empty.
  std::string describe_charge() {
    const std::lock_guard guard(mutex_);
    if (charged_ == 0 || limit_ == unlimited) {
      return "";
    }
    return ". MemPools' own allocators hold the other " + format_size(charged_) +
           " of the limit of " + format_size(limit_);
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
