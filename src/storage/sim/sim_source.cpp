#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "base/arithmetic.hpp"
#include "core/charge.hpp"
#include "core/handle_memory.hpp"
#include "os/lock.hpp"
#include "ranges/range_allocator.hpp"
#include "tenure/error.hpp"
#include "tenure/sim.hpp"

namespace tenure {
namespace {

constexpr std::size_t sim_page_size = 2 * MiB;

// Each device has a window of addresses that no process can map, so a stray access faults, and a
// block from another device is seen to be foreign.
Range next_window() {
  constexpr std::uint64_t size = std::uint64_t{1} << 50;
  constexpr std::uint64_t first = std::uint64_t{1} << 57;
  constexpr std::uint64_t windows = 4096;
  static std::atomic<std::uint64_t> count{0};
  return {first + count.fetch_add(1, std::memory_order_relaxed) % windows * size, size};
}

class SimDriver final : public PageDriver {
 public:
  explicit SimDriver(std::shared_ptr<Meter> meter) : meter_(std::move(meter)) {}

  std::size_t page_size() const noexcept override { return sim_page_size; }

  std::optional<Address> try_reserve(std::size_t size) override {
    meter_->count_calls(1, SimCosts::reserve);
    return try_take_addresses(size);
  }

  void unreserve(Address address, std::size_t /*size*/) noexcept override {
    meter_->count_calls(1, SimCosts::reserve);
    return_addresses(address);
  }

  std::optional<Handle> try_create() override {
    meter_->count_calls(1, SimCosts::create);
    return Handle{};
  }

  void release(Handle /*page*/) noexcept override { meter_->count_calls(1, SimCosts::release); }

  bool try_map(Address /*address*/, Handle /*page*/) override {
    meter_->count_calls(1, SimCosts::map);
    return true;
  }

  void unmap(Address /*address*/) noexcept override { meter_->count_calls(1, SimCosts::unmap); }

  // One call, but the driver's work is for each handle that it covers.
  bool try_grant(Address /*address*/, std::size_t size) override {
    meter_->count_calls(1, SimCosts::grant * (size / sim_page_size));
    return true;
  }

  std::optional<Address> try_take_addresses(std::size_t size) {
    const std::lock_guard guard(lock_);
    std::map<Address, RangeId> entry{{0, 0}};  // made first, so that nothing below can throw
    const std::optional<RangeId> id = addresses_.allocate(size);
    if (!id) {
      return std::nullopt;
    }
    auto node = entry.extract(entry.begin());
    node.key() = addresses_.range(*id).offset;
    node.mapped() = *id;
    return taken_.insert(std::move(node)).position->first;
  }

  void return_addresses(Address address) noexcept {
    const std::lock_guard guard(lock_);
    addresses_.free(taken_.extract(address).mapped());
  }

 private:
  std::shared_ptr<Meter> meter_;
  Lock lock_;
  RangeAllocator addresses_{next_window()};
  std::map<Address, RangeId> taken_;
};

struct SimAllocation {
  SimAllocation(std::shared_ptr<SimDriver> owner, std::shared_ptr<Meter> meter)
      : driver(std::move(owner)), charge(std::move(meter)) {}

  ~SimAllocation() {
    if (address) {
      charge.meter().count_calls(1, SimCosts::free);
      driver->return_addresses(*address);
    }
  }

  std::shared_ptr<SimDriver> driver;
  Charge charge;
  std::optional<Address> address;
};

class SimSource final : public Source {
 public:
  explicit SimSource(SimOptions options)
      : Source({.place = {Kind::sim},
                .page_size = options.virtual_memory ? sim_page_size : 0,
                .can_stitch = options.virtual_memory && options.views},
               options.capacity),
        driver_(std::make_shared<SimDriver>(shared_meter())) {}

  std::optional<Storage> try_allocate(std::size_t size) override {
    if (size == 0) {
      return Storage({place()}, nullptr);
    }
    auto allocation = std::make_shared<SimAllocation>(driver_, shared_meter());
    shared_meter()->count_calls(1, SimCosts::allocate);
    if (allocation->charge.try_add(size)) {
      allocation->address = driver_->try_take_addresses(align_up(size, sim_page_size));
    }
    if (!allocation->address) {
      return std::nullopt;
    }
    return Storage({place(), *allocation->address, size}, allocation);
  }

  std::unique_ptr<VirtualMemory> try_reserve(std::size_t pages) override {
    return traits().page_size != 0 ? try_reserve_handle_memory(driver_, shared_meter(), pages)
                                   : nullptr;
  }

 private:
  std::shared_ptr<SimDriver> driver_;
};

}  // namespace

std::shared_ptr<Source> sim_source(SimOptions options) {
  if (options.capacity > SimOptions::max_capacity) {
    throw Error(ErrorCode::invalid_configuration, "a simulated device holds at most " +
                                                      format_size(SimOptions::max_capacity) +
                                                      ", not " + format_size(options.capacity));
  }
  return std::make_shared<SimSource>(options);
}

}  // namespace tenure
