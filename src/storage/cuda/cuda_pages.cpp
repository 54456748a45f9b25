#include "storage/cuda/cuda_pages.hpp"

#include <algorithm>
#include <utility>

#include "core/charge.hpp"

namespace tenure::cuda {
namespace {

// A plain allocation can always be registered for RDMA; a page only if it asks.
AllocationProperties properties_of(const Gpu& gpu) {
  return {.location = {.id = gpu.index()},
          .rdma_capable = gpu.has(attribute_rdma_with_virtual_memory)};
}

class CudaPages final : public PageDriver {
 public:
  CudaPages(const Gpu& gpu, std::size_t page_size, const std::vector<int>& peers,
            std::shared_ptr<Meter> meter)
      : gpu_(gpu),
        driver_(gpu.driver()),
        page_size_(page_size),
        meter_(std::move(meter)),
        properties_(properties_of(gpu)) {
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

  std::optional<Handle> try_create() override {
    cuda::Handle handle = 0;
    const bool made = attempt(driver_.cuMemCreate, &handle, page_size_, &properties_, 0ULL);
    return made ? std::optional<Handle>(handle) : std::nullopt;
  }

  void release(Handle page) noexcept override { undo(driver_.cuMemRelease, page); }

  bool try_map(Address address, Handle page) override {
    return attempt(driver_.cuMemMap, address, page_size_, 0UL, page, 0ULL);
  }

  void unmap(Address address) noexcept override { undo(driver_.cuMemUnmap, address, page_size_); }

  bool try_grant(Address address, std::size_t size) override {
    return attempt(driver_.cuMemSetAccess, address, size, access_.data(), access_.size());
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
  std::size_t page_size_;
  std::shared_ptr<Meter> meter_;
  AllocationProperties properties_;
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
