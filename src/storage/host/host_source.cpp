#include <utility>

#include "base/undo.hpp"
#include "core/charge.hpp"
#include "os/mapping.hpp"
#include "os/memory.hpp"
#include "storage/host/paged_source.hpp"

namespace tenure {
namespace {

class HostMemory final : public VirtualMemory {
 public:
  HostMemory(Mapping mapping, std::size_t page_size, std::shared_ptr<Meter> meter)
      : mapping_(std::move(mapping)), page_size_(page_size), charge_(std::move(meter)) {}

  ~HostMemory() override {
    const DriverCall call(charge_.meter());
    const Mapping unmapped(std::move(mapping_));
  }

  Address base() const noexcept override { return mapping_.address(); }

  bool try_commit(PageRun pages) override {
    const std::size_t size = pages.count * page_size_;
    if (size > machine_memory() || !charge_.try_add(size)) {
      return false;
    }
    Undo undo([&] { charge_.subtract(size); });
    const DriverCall call(charge_.meter());
    if (!mapping_.try_allow_access(pages.first * page_size_, size)) {
      return false;
    }
    undo.dismiss();
    return true;
  }

  void decommit(PageRun pages) noexcept override {
    const DriverCall call(charge_.meter());
    mapping_.discard(pages.first * page_size_, pages.count * page_size_);
    mapping_.deny_access(pages.first * page_size_, pages.count * page_size_);
    charge_.subtract(pages.count * page_size_);
  }

  std::optional<Address> try_reserve_view(std::size_t /*pages*/) override {
    throw Error(ErrorCode::operation_failed, "host memory cannot be mapped twice; use shm");
  }

  bool try_map_pages(Address /*to*/, std::span<const PageRun> /*runs*/) override { return false; }
  void unmap_pages(Address /*from*/, std::size_t /*pages*/) noexcept override {}
  void unreserve_view(Address /*view*/, std::size_t /*pages*/) noexcept override {}

 private:
  Mapping mapping_;
  std::size_t page_size_;
  Charge charge_;
};

class HostSource final : public PagedSource {
 public:
  explicit HostSource(const HostOptions& options)
      : PagedSource({.place = {Kind::host}, .page_size = huge_page_size}, options),
        huge_pages_(options.huge_pages) {}

 private:
  std::unique_ptr<VirtualMemory> try_reserve_bytes(std::size_t size, std::size_t page_size,
                                                   std::size_t alignment) override {
    const DriverCall call(*shared_meter());
    std::optional<Mapping> mapping = Mapping::try_reserve(size, alignment);
    if (!mapping) {
      return nullptr;
    }
    bind_to_node(mapping->address(), size, numa_node());
    if (size >= huge_page_size) {
      mapping->prefer_huge_pages(huge_pages_);
    }
    return std::make_unique<HostMemory>(std::move(*mapping), page_size, shared_meter());
  }

  bool huge_pages_;
};

}  // namespace

std::shared_ptr<Source> host_source(HostOptions options) {
  return std::make_shared<HostSource>(options);
}

}  // namespace tenure
