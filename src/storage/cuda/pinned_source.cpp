// Pinned memory is mapped here and then registered with the driver, which is the only way to choose
// its NUMA node and to get huge pages. The driver's own allocator is the fall-back.
#include <array>
#include <utility>

#include "base/arithmetic.hpp"
#include "core/charge.hpp"
#include "os/lock.hpp"
#include "os/mapping.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"
#include "storage/cuda/gpu.hpp"
#include "tenure/cuda.hpp"

namespace tenure::cuda {
namespace {

// A driver may take a flag for a small size and refuse it for a large one, so each allocation goes
// down this list. Only the driver's own allocations are portable without the flag.
constexpr std::array<unsigned, 3> pinning_flags{host_portable | host_device_map, host_portable, 0};

class PinnedMemory {
 public:
  PinnedMemory(Gpu& gpu, std::shared_ptr<Meter> meter) : gpu_(gpu), charge_(std::move(meter)) {}

  ~PinnedMemory() {
    if (pointer_ != nullptr) {
      wait_out({Kind::pinned, gpu_.index()});
      const DriverCall call(charge_.meter());
      gpu_.undo(mapping_ ? gpu_.driver().cuMemHostUnregister : gpu_.driver().cuMemFreeHost,
                pointer_);
    }
    if (mapping_ && fork_depth() != fork_depth_) {
      mapping_->release();  // the child never had it, and may have put something else there
    }
  }

  Address address() const noexcept { return reinterpret_cast<Address>(pointer_); }
  bool try_charge(std::size_t size) noexcept { return charge_.try_add(size); }
  const std::vector<std::string>& notes() const noexcept { return notes_; }

  bool try_register(std::size_t size, std::optional<int> node) {
    std::optional<Mapping> mapping =
        Mapping::try_reserve(size, size >= huge_page_size ? huge_page_size : system_page_size());
    if (!mapping || !mapping->try_allow_access(0, size)) {
      return false;
    }
    mapping->prefer_huge_pages();
    mapping->keep_from_children();  // copy-on-write would part the host's pages from the device's
    if (node && place_on_node(mapping->address(), size, *node, NumaPolicy::prefer) != 0) {
      notes_.push_back("the kernel would not place it on NUMA node " + std::to_string(*node));
    }
    void* pointer = reinterpret_cast<void*>(mapping->address());
    if (try_each_flag(gpu_.driver().cuMemHostRegister_v2, pointer, size,
                      std::span(pinning_flags).first(2)) != success) {
      return false;
    }
    mapping_.emplace(std::move(*mapping));
    pointer_ = pointer;
    return true;
  }

  bool try_allocate(std::size_t size) {
    const Driver& driver = gpu_.driver();
    notes_.emplace_back("the driver allocated it, on a NUMA node of its own choice");
    void* pointer = nullptr;
    const Result result = try_each_flag(driver.cuMemHostAlloc, &pointer, size, pinning_flags);
    if (result != success && result != error_out_of_memory) {
      driver.fail(driver.cuMemHostAlloc.name, result);
    }
    pointer_ = result == success ? pointer : nullptr;
    return result == success;
  }

 private:
  template <typename Signature, typename Target>
  Result try_each_flag(const Function<Signature>& function, Target target, std::size_t size,
                       std::span<const unsigned> choices) {
    const Scope scope = gpu_.enter();
    Result result = success;
    for (const unsigned flags : choices) {
      const DriverCall call(charge_.meter());
      result = gpu_.driver().result_of(function, target, size, flags);
      if (result == success) {
        break;
      }
      notes_.push_back(std::string(function.name) + " refused the flags " + std::to_string(flags));
    }
    return result;
  }

  Gpu& gpu_;
  Charge charge_;
  std::optional<Mapping> mapping_;
  std::uint32_t fork_depth_ = fork_depth();
  void* pointer_ = nullptr;
  std::vector<std::string> notes_;
};

// Registered memory has the host's address on the devices only if every visible one allows that.
bool can_register(const Gpu& gpu) {
  for (int index = 0; index < gpu.driver().device_count(); ++index) {
    if (!Gpu::at(index).has(attribute_host_pointer_for_registered)) {
      return false;
    }
  }
  return gpu.has(attribute_host_register);
}

class PinnedSource final : public Source {
 public:
  PinnedSource(Gpu& gpu, std::size_t capacity)
      : Source({.place = {Kind::pinned, gpu.index()}}, capacity),
        gpu_(gpu),
        node_(gpu.numa_node()),
        registers_(can_register(gpu)) {
    gpu.context();  // now, and not under some allocator's lock
  }

  std::optional<Storage> try_allocate(std::size_t size) override {
    if (size > meter().capacity()) {
      return std::nullopt;
    }
    const std::size_t rounded = align_up(size, system_page_size());
    auto memory = std::make_shared<PinnedMemory>(gpu_, shared_meter());
    if (size != 0 &&
        !(memory->try_charge(rounded) && ((registers_ && memory->try_register(rounded, node_)) ||
                                          memory->try_allocate(rounded)))) {
      return std::nullopt;
    }
    Storage storage(Region{place(), memory->address(), size}, memory);
    for (const std::string& note : memory->notes()) {
      storage.add_note(note);
    }
    return storage;
  }

 private:
  Gpu& gpu_;
  std::optional<int> node_;
  bool registers_;
};

}  // namespace
}  // namespace tenure::cuda

namespace tenure {

std::shared_ptr<Source> pinned_source(CudaOptions options) {
  return std::make_shared<cuda::PinnedSource>(
      cuda::Gpu::open(options.device),
      std::min(options.capacity.value_or(unlimited), machine_memory()));
}

}  // namespace tenure
