// A PyTorch storage as the owner of a block. It holds a weak reference to the storage.
#pragma once

#include <cstddef>

#include "adapters/offload_api.hpp"
#include "offload/managed_block.hpp"

namespace tenure::adapters {

class StorageOwner final : public offload::Owner {
 public:
  // What PyTorch would pass to its hook to free the block on a GPU.
  struct FreeArguments {
    std::size_t size = 0;
    void* stream = nullptr;
  };

  StorageOwner(const TorchOffloadShim& shim, void* storage, void* address) noexcept
      : shim_(shim), storage_(storage), address_(address) {
    adopting_ = this;
    shim_.adopt(storage_);
    adopting_ = nullptr;
  }

  StorageOwner(const StorageOwner&) = delete;
  StorageOwner& operator=(const StorageOwner&) = delete;
  ~StorageOwner() override { shim_.forget(storage_); }

  // PyTorch knows a GPU's block by the address that it was given, so it has to let go of it before
  // the block can move. True if this free is that, and must not be carried out.
  static bool try_take_over(FreeArguments arguments) noexcept {
    if (adopting_ != nullptr) [[unlikely]] {
      adopting_->free_arguments_ = arguments;
    }
    return adopting_ != nullptr;
  }

  void* storage() const noexcept { return storage_; }
  FreeArguments free_arguments() const noexcept { return free_arguments_; }

  bool may_switch_on_this_thread() noexcept override { return shim_.may_switch(); }
  bool try_retain() noexcept override { return shim_.try_retain(storage_); }
  void release() noexcept override { shim_.release(storage_); }
  bool try_watch() noexcept override { return shim_.try_watch(storage_, address_); }
  bool unwatch() noexcept override { return shim_.unwatch(storage_, address_); }

  void set_address(Address address, bool /*is_far*/) noexcept override {
    address_ = reinterpret_cast<void*>(address);
    shim_.set_address(storage_, address_);
  }

 private:
  static inline thread_local StorageOwner* adopting_ = nullptr;

  const TorchOffloadShim& shim_;
  void* const storage_;
  void* address_;
  FreeArguments free_arguments_;
};

}  // namespace tenure::adapters
