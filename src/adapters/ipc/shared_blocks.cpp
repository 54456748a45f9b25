#include "adapters/ipc/shared_blocks.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "adapters/ipc/driver_mapping.hpp"
#include "adapters/ipc/export_server.hpp"
#include "adapters/ipc/imported_range.hpp"
#include "adapters/ipc/shared_range.hpp"
#include "base/process_wide.hpp"
#include "os/lock.hpp"
#include "tenure/error.hpp"

namespace tenure::adapters {
namespace {

[[noreturn]] void refuse_to_share(const std::string& reason) {
  throw Error(ErrorCode::not_accessible, "cannot share memory with another process: " + reason);
}

// PyTorch reads any version up to its own, and has never changed the layout of type 'c'.
std::string plain_handle_of(const cuda::Driver& driver, Address allocation) {
  cuda::IpcMemoryHandle handle;
  driver.call(driver.cuIpcGetMemHandle, &handle, allocation);
  return std::string{'\1', 'c'}.append(handle.bytes.data(), handle.bytes.size());
}

// The whole mappings that hold the bytes from `start` to `end`.
SharedRange range_around(const cuda::Gpu& gpu, Address start, Address end) {
  SharedRange range{.device = gpu.index()};
  for (Address next = start; next < end; next = range.address + range.size) {
    const std::optional<DriverMapping> mapping = mapping_at(gpu.driver(), next);
    if (!mapping) {
      refuse_to_share("some of the block is not mapped");
    }
    if ((pointer_attribute(gpu.driver(), cuda::pointer_allowed_handle_types, next) &
         cuda::handle_type_descriptor) == 0) {
      refuse_to_share(
          "it was not created as exportable to a file descriptor; send a copy from the default "
          "pool, or use the spec 'pool(cuda(virtual_memory=off))' if it is from there");
    }
    range.append(*mapping);
  }
  return range;
}

// Small blocks lie in the same page, which is imported once for all of them.
class OpenRanges {
 public:
  using Key = std::pair<std::string, int>;  // the handle and the device

  static OpenRanges& get() { return ProcessWide<OpenRanges>::get(); }

  std::shared_ptr<ImportedRange> find(const Key& key) {
    const std::lock_guard guard(lock_);
    const auto found = ranges_.find(key);
    return found != ranges_.end() ? found->second.lock() : nullptr;
  }

  // Two threads may both import a range. Either import will do for later callers.
  std::shared_ptr<ImportedRange> add(const Key& key, std::unique_ptr<ImportedRange> range) {
    // A plain capture would be const, so moving the deleter could throw.
    auto close = [this, key = key](const ImportedRange* closed) {
      delete closed;
      forget_if_closed(key);
    };
    std::shared_ptr<ImportedRange> shared(range.release(), std::move(close));
    const std::lock_guard guard(lock_);
    ranges_[key] = shared;
    return shared;
  }

 private:
  void forget_if_closed(const Key& key) noexcept {
    const std::lock_guard guard(lock_);
    if (const auto found = ranges_.find(key); found != ranges_.end() && found->second.expired()) {
      ranges_.erase(found);
    }
  }

  Lock lock_;
  std::map<Key, std::weak_ptr<ImportedRange>> ranges_;
};

}  // namespace

SharedBlock share_block(int device, const void* pointer, std::size_t size) {
  const cuda::Gpu& gpu = cuda::Gpu::open(device);
  const cuda::Driver& driver = gpu.driver();
  const cuda::Scope scope = gpu.enter();
  const auto start = reinterpret_cast<Address>(pointer);
  if (pointer_attribute(driver, cuda::pointer_is_managed, start) != 0) {
    refuse_to_share("CUDA cannot export unified memory");
  }
  const bool on_device =
      pointer_attribute(driver, cuda::pointer_memory_type, start) == cuda::memory_type_device;
  const std::optional<DriverMapping> first = on_device ? mapping_at(driver, start) : std::nullopt;
  if (!first) {
    refuse_to_share("it is not in a GPU's memory");
  }
  const auto offset = static_cast<std::ptrdiff_t>(start - first->address);
  if (pointer_attribute(driver, cuda::pointer_is_legacy_ipc_capable, start) != 0) {
    return {plain_handle_of(driver, first->address), offset};
  }
  SharedRange range = range_around(gpu, start, start + std::max<std::size_t>(size, 1));
  range.server = ExportServer::get().id();
  return {range.to_handle(), offset};
}

bool is_tenure_handle(std::string_view handle) noexcept {
  return SharedRange::is_handle(handle);
}

std::shared_ptr<void> open_shared_block(const std::string& handle, int device) {
  const OpenRanges::Key key{handle, device};
  std::shared_ptr<ImportedRange> range = OpenRanges::get().find(key);
  if (!range) {
    try {
      range = OpenRanges::get().add(
          key, ImportedRange::open(SharedRange::from_handle(handle), cuda::Gpu::open(device)));
    } catch (const Error& error) {
      throw Error(error.code(), std::string("cannot open shared memory: ") + error.what());
    }
  }
  return {range, reinterpret_cast<void*>(range->base())};
}

}  // namespace tenure::adapters
