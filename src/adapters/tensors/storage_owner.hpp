// A PyTorch storage as the owner of a block. It holds a weak reference to the storage.
#pragma once

#include <utility>

#include "adapters/offload_api.hpp"
#include "adapters/torch_cuda/torch_devices.hpp"
#include "offload/managed_block.hpp"

namespace tenure::adapters {

class StorageOwner final : public offload::Owner {
 public:
  // `device` is -1 for the host.
  StorageOwner(const TorchOffloadShim& shim, int device, void* storage, void* address) noexcept
      : shim_(shim), device_(device), storage_(storage), address_(address) {
    shim_.adopt(storage_);
  }

  StorageOwner(const StorageOwner&) = delete;
  StorageOwner& operator=(const StorageOwner&) = delete;
  ~StorageOwner() override { shim_.forget(storage_); }

  void* storage() const noexcept { return storage_; }

  bool may_switch_on_this_thread() noexcept override { return shim_.may_switch(); }
  bool try_retain() noexcept override { return shim_.try_retain(storage_); }
  void release() noexcept override { shim_.release(storage_); }
  bool try_watch() noexcept override { return shim_.try_watch(storage_, address_); }
  bool unwatch() noexcept override { return shim_.unwatch(storage_, address_); }

  void set_address(Address address, bool is_far) noexcept override {
    void* const before = std::exchange(address_, reinterpret_cast<void*>(address));
    note_torch_block_moved(device_, before, address_, is_far);
    shim_.set_address(storage_, address_);
  }

 private:
  const TorchOffloadShim& shim_;
  const int device_;
  void* const storage_;
  void* address_;
};

}  // namespace tenure::adapters
