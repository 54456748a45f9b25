#include "storage/cuda/cuda_pages.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/charge.hpp"
#include "storage/cuda/peer_grants.hpp"

namespace tenure::cuda {
namespace {

// A plain allocation can always be registered for RDMA; a page only if it asks.
AllocationProperties properties_of(const Gpu& gpu) {
  return {.location = {.id = gpu.index()},
          .rdma_capable = gpu.has(attribute_rdma_with_virtual_memory)};
}

// IPC and NCCL's buffer registration export a page's handle, and NCCL leaks one that it cannot.
int handle_types_of(const Gpu& gpu) {
  return (gpu.has(attribute_descriptor_handles) ? handle_type_descriptor : 0) |
         (gpu.has(attribute_fabric_handles) ? handle_type_fabric : 0);
}

class CudaPages final : public PageDriver {
 public:
  CudaPages(const Gpu& gpu, std::size_t page_size, const std::vector<int>& peers,
            std::shared_ptr<Meter> meter)
      : gpu_(gpu),
        driver_(gpu.driver()),
        grants_(PeerGrants::of(gpu)),
        page_size_(page_size),
        meter_(std::move(meter)),
        properties_(properties_of(gpu)),
        handle_types_(handle_types_of(gpu)) {
    access_.push_back({.location = {.id = gpu.index()}});
    for (const int peer : peers) {
      access_.push_back({.location = {.id = peer}});
    }
  }

  std::size_t page_size() const noexcept override { return page_size_; }

  std::optional<Address> try_reserve(std::size_t size) override {
    Pointer address = 0;
    const bool made = attempt(driver_.cuMemAddressReserve, &address, size, page_size_, 0ULL, 0ULL);
    return made ? std::optional<Address>(address) : std::nullopt;
  }

  void unreserve(Address address, std::size_t size) noexcept override {
    undo(driver_.cuMemAddressFree, address, size);
  }

  std::optional<Handle> try_create(std::size_t size) override {
    const Scope scope = gpu_.enter();
    for (AllocationProperties properties = properties_;;) {
      const int types = properties.handle_types = handle_types_.load(std::memory_order_relaxed);
      cuda::Handle handle = 0;
      const DriverCall call(*meter_);
      const Result result =
          driver_.result_of(driver_.cuMemCreate, &handle, size, &properties, 0ULL);
      if (result == success || result == error_out_of_memory) {
        return result == success ? std::optional<Handle>(handle) : std::nullopt;
      }
      // A device offers fabric handles even where the process has no IMEX channel to make them.
      const bool has_fabric = (types & handle_type_fabric) != 0;
      if (!has_fabric &&
          (types == 0 || (result != error_not_permitted && result != error_not_supported))) {
        driver_.fail(driver_.cuMemCreate.name, result);
      }
      handle_types_.store(has_fabric ? types & ~handle_type_fabric : 0, std::memory_order_relaxed);
    }
  }

  void release(Handle handle) noexcept override { undo(driver_.cuMemRelease, handle); }

  bool try_map(Address address, std::size_t size, Handle handle) override {
    if (!attempt(driver_.cuMemMap, address, size, 0UL, handle, 0ULL)) {
      return false;
    }
    Undo undo_mapping([&] { unmap(address, size); });
    grants_.add_mapping(address, size);
    undo_mapping.dismiss();
    return true;
  }

  void unmap(Address address, std::size_t size) noexcept override {
    grants_.remove_mappings(address, size);
    undo(driver_.cuMemUnmap, address, size);
  }

  bool try_grant(Address address, std::size_t size) override {
    std::vector<Access> access = access_;
    for (const int peer : grants_.peers()) {
      if (std::ranges::none_of(access_, [&](Access each) { return each.location.id == peer; })) {
        access.push_back({.location = {.id = peer}});
      }
    }
    return attempt(driver_.cuMemSetAccess, address, size, access.data(), access.size());
  }

 private:
  template <typename Signature, typename... Arguments>
  bool attempt(const Function<Signature>& function, Arguments... arguments) {
    const Scope scope = gpu_.enter();
    const DriverCall call(*meter_);
    return driver_.call_unless(error_out_of_memory, function, arguments...);
  }

  template <typename Signature, typename... Arguments>
  void undo(const Function<Signature>& function, Arguments... arguments) noexcept {
    const DriverCall call(*meter_);
    gpu_.undo(function, arguments...);
  }

  const Gpu& gpu_;
  const Driver& driver_;
  PeerGrants& grants_;
  std::size_t page_size_;
  std::shared_ptr<Meter> meter_;
  AllocationProperties properties_;
  std::atomic<int> handle_types_;
  std::vector<Access> access_;
};

}  // namespace

std::size_t page_size_of(const Gpu& gpu) {
  if (!gpu.has(attribute_virtual_memory)) {
    return 0;
  }
  const AllocationProperties properties = properties_of(gpu);
  std::size_t granularity = 0;
  const Scope scope = gpu.enter();
  gpu.driver().call(gpu.driver().cuMemGetAllocationGranularity, &granularity, &properties,
                    granularity_minimum);
  return std::max(granularity, 2 * MiB);
}

std::shared_ptr<PageDriver> make_page_driver(const Gpu& gpu, std::size_t page_size,
                                             const std::vector<int>& peers,
                                             std::shared_ptr<Meter> meter) {
  return std::make_shared<CudaPages>(gpu, page_size, peers, std::move(meter));
}

}  // namespace tenure::cuda
