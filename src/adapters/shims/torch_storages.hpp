// What offloading does to a c10::StorageImpl: the functions of `TorchOffloadShim`.
//
// PyTorch has a hook on mutable access to a storage's pointer, for copy-on-write. That is the
// watch. Every way to a pointer that may be written through passes it, from C++ and from Python.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/impl/COWDeleter.h>

#include <memory>
#include <utility>
#include <variant>

#include "adapters/offload_api.hpp"

namespace tenure::adapters::storages {

using Strong = c10::intrusive_ptr<c10::StorageImpl>;
using Weak = c10::weak_intrusive_ptr<c10::StorageImpl>;

inline c10::StorageImpl& of(void* storage) {
  return *static_cast<c10::StorageImpl*>(storage);
}

inline c10::DataPtr& data_of(void* storage) {
  return of(storage)._mutable_data_ptr_no_checks();
}

// Without running the deleter of the present one.
inline void replace_data(void* storage, void* address, void* context, c10::DeleterFnPtr deleter) {
  c10::DataPtr& data = data_of(storage);
  const c10::Device device = data.device();
  data.release_context();
  of(storage).set_data_ptr_noswap({address, context, deleter, device});
}

inline bool is_sole_owner(void* storage, void* address) {
  const c10::DataPtr& data = data_of(storage);
  return data.get() == address && data.get_context() == address;
}

// The storage's own allocator may be gone, or be null, as after `torch.load`.
inline void* own_address(void* storage) {
  const c10::DataPtr& data = data_of(storage);
  const c10::Allocator* const allocator = c10::GetAllocator(data.device().type());
  const bool is_own =
      data.get_deleter() == allocator->raw_deleter() && is_sole_owner(storage, data.get());
  return is_own ? data.get() : nullptr;
}

// It runs under a lock, so it takes no strong reference, which could need the GIL.
inline void adopt(void* storage) {
  c10::raw::intrusive_ptr::make_weak(&of(storage));
}

inline void forget(void* storage) {
  Weak::reclaim(&of(storage));
}

inline bool try_retain(void* storage) {
  return c10::raw::weak_intrusive_ptr::lock(&of(storage)) != nullptr;
}

inline void release(void* storage) {
  Strong::reclaim(&of(storage));
}

#if TENURE_TORCH_VERSION >= 213

inline bool try_watch(void* storage, void* address) {
  if (!is_sole_owner(storage, address) || of(storage).has_materializer()) {
    return false;
  }
  of(storage).set_materializer([](c10::StorageImpl* /*storage*/) {});
  return true;
}

inline bool unwatch(void* storage, void* address) {
  if (!is_sole_owner(storage, address) || !of(storage).has_materializer()) {
    return false;
  }
  of(storage).clear_materializer();
  return true;
}

#else

// A storage that is copy-on-write with no second owner. A mutable access takes the pointer back,
// and copies nothing.
inline bool try_watch(void* storage, void* address) {
  if (!is_sole_owner(storage, address)) {
    return false;
  }
  auto* const context = new (std::nothrow) c10::impl::cow::COWDeleterContext(
      std::unique_ptr<void, c10::DeleterFnPtr>(address, data_of(storage).get_deleter()));
  if (context != nullptr) {
    replace_data(storage, address, context, &c10::impl::cow::cow_deleter);
  }
  return context != nullptr;
}

inline bool unwatch(void* storage, void* address) {
  using Context = c10::impl::cow::COWDeleterContext;
  const c10::DataPtr& data = data_of(storage);
  auto* const context = data.cast_context<Context>(&c10::impl::cow::cow_deleter);
  if (context == nullptr || data.get() != address) {
    return false;
  }
  auto outcome = context->decrement_refcount();
  auto* const last = std::get_if<Context::LastReference>(&outcome);
  if (last == nullptr) {
    context->increment_refcount();  // it has been cloned lazily
    return false;
  }
  replace_data(storage, address, last->release(), last->get_deleter());
  return true;
}

#endif

inline void set_address(void* storage, void* address) {
  const c10::DataPtr& data = data_of(storage);
  if (data.device().is_cpu()) {
    c10::profiledCPUMemoryReporter().Delete(data.get());
    c10::profiledCPUMemoryReporter().New(address, of(storage).nbytes());
  }
  replace_data(storage, address, address, data.get_deleter());
}

inline void invalidate(void* storage, const char* reason) {
  of(storage).release_data_and_set_meta_custom_data_ptr_error_msg_(reason);
}

}  // namespace tenure::adapters::storages
