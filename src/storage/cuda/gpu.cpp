#include "storage/cuda/gpu.hpp"

#include <array>
#include <chrono>
#include <memory>
#include <vector>

#include "base/text.hpp"
#include "base/undo.hpp"
#include "os/numa.hpp"
#include "os/wait.hpp"
#include "tenure/cuda.hpp"
#include "tenure/error.hpp"

namespace tenure::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  // Its context is current.
  CudaEvent(const Gpu& gpu, Context context, unsigned flags) : gpu_(gpu), context_(context) {
    driver().call(driver().cuEventCreate, &event_, event_disable_timing | flags);
  }

  ~CudaEvent() override { gpu_.undo(driver().cuEventDestroy_v2, event_); }

  RawEvent get() const noexcept { return event_; }

  bool passed() const override {
    const Scope scope(driver(), context_);
    return driver().call_unless(error_not_ready, driver().cuEventQuery, event_);
  }

  void synchronize() const override {
    const Scope scope(driver(), context_);
    driver().call(driver().cuEventSynchronize, event_);
  }

  void hold(Place place, Stream stream) const override {
    Gpu::at(place.index).wait(stream, event_);
  }

 private:
  const Driver& driver() const noexcept { return gpu_.driver(); }

  const Gpu& gpu_;
  Context context_;
  RawEvent event_ = nullptr;
};

[[maybe_unused]] const bool provided =
    (provide_devices([](int index) -> Device& { return Gpu::at(index); }), true);

}  // namespace

Gpu& Gpu::at(int index) {
  const Driver& driver = Driver::get();
  if (index < 0 || index >= driver.device_count()) {
    throw Error(ErrorCode::not_found, "there is no CUDA device " + std::to_string(index) +
                                          "; the driver sees " +
                                          std::to_string(driver.device_count()));
  }
  static auto* const all = [&] {
    auto* gpus = new std::vector<Gpu>(static_cast<std::size_t>(driver.device_count()));
    for (int i = 0; i < driver.device_count(); ++i) {
      (*gpus)[i].driver_ = &driver;
      (*gpus)[i].index_ = i;
    }
    return gpus;
  }();
  return (*all)[index];
}

Gpu& Gpu::open(int index) {
  Gpu& gpu = at(index);
  if (gpu.context_.load(std::memory_order_acquire) != nullptr && !gpu.has_context()) {
    gpu.context_.store(nullptr, std::memory_order_release);
  }
  return gpu;
}

int Gpu::handle() const {
  int device = 0;
  driver_->call(driver_->cuDeviceGet, &device, index_);
  return device;
}

bool Gpu::has(int attribute) const {
  int value = 0;
  // A driver that is older than the attribute calls it an invalid value.
  return driver_->call_unless(error_invalid_value, driver_->cuDeviceGetAttribute, &value, attribute,
                              handle()) &&
         value != 0;
}

std::size_t Gpu::total_memory() const {
  std::size_t bytes = 0;
  driver_->call(driver_->cuDeviceTotalMem_v2, &bytes, handle());
  return bytes;
}

std::string Gpu::name() const {
  std::array<char, 256> text{};
  driver_->call(driver_->cuDeviceGetName, text.data(), int{text.size() - 1}, handle());
  return text.data();
}

// By PCI address, because CUDA_VISIBLE_DEVICES renumbers the devices.
std::optional<int> Gpu::numa_node(const std::string& sysfs) const {
  std::array<char, 64> id{};
  const bool known = driver_->call_unless(error_not_supported, driver_->cuDeviceGetPCIBusId,
                                          id.data(), int{id.size() - 1}, handle());
  return known ? node_of_pci_device(id.data(), sysfs) : std::nullopt;
}

// Without concurrent access, the host faults on any managed byte while any kernel is running.
bool Gpu::has_unified_memory() const {
  return has(attribute_managed_memory) && has(attribute_concurrent_managed_access);
}

bool Gpu::has_context() const {
  unsigned flags = 0;
  int active = 0;
  driver_->call(driver_->cuDevicePrimaryCtxGetState, handle(), &flags, &active);
  return active != 0;
}

bool Gpu::can_access(const Gpu& other) const {
  int can = 0;
  driver_->call(driver_->cuDeviceCanAccessPeer, &can, handle(), other.handle());
  return can != 0;
}

// Two threads may both retain it, and get the same context, which is never released anyway.
Context Gpu::context() const {
  Context context = context_.load(std::memory_order_acquire);
  if (context == nullptr) {
    if (!has(attribute_unified_addressing)) {
      throw Error(ErrorCode::driver, name() + " has no unified addressing, which Tenure needs");
    }
    driver_->call(driver_->cuDevicePrimaryCtxRetain, &context, handle());
    context_.store(context, std::memory_order_release);
  }
  return context;
}

std::size_t Gpu::free_memory() const {
  std::size_t free = 0;
  std::size_t total = 0;
  const Scope scope = enter();
  driver_->call(driver_->cuMemGetInfo_v2, &free, &total);
  return free;
}

// This and the next two need a current context.
bool Gpu::in_capture(Stream stream) const {
  int status = capture_status_none;
  return !driver_->call_unless(error_capture_implicit, driver_->cuStreamIsCapturing, raw(stream),
                               &status) ||
         status != capture_status_none;
}

void Gpu::refuse_capture(Stream stream, const char* action) const {
  if (in_capture(stream)) {
    throw Error(ErrorCode::operation_failed, std::string("cannot ") + action + " stream " +
                                                 to_hex(stream.handle) +
                                                 " while a graph is being captured");
  }
}

// A stream may be another device's, where that can reach the memory.
Context Gpu::context_of(Stream stream) const {
  Context context = nullptr;
  driver_->call(driver_->cuStreamGetCtx, raw(stream), &context);
  return context;
}

std::optional<std::uint64_t> Gpu::identify(Stream stream) {
  const Scope scope = enter();
  if (in_capture(stream)) {  // asking for its id would end the capture
    return std::nullopt;
  }
  unsigned long long id = 0;
  driver_->call(driver_->cuStreamGetId, raw(stream), &id);
  return id;
}

bool Gpu::is_capturing(Stream stream) {
  const Scope scope = enter();
  return in_capture(stream);
}

std::optional<bool> Gpu::is_idle(Stream stream) {
  const Scope scope = enter();
  if (in_capture(stream)) {
    return std::nullopt;
  }
  return driver_->call_unless(error_not_ready, driver_->cuStreamQuery, raw(stream));
}

Stream Gpu::create_stream() {
  const Scope scope = enter();
  RawStream stream = nullptr;
  driver_->call(driver_->cuStreamCreate, &stream, stream_non_blocking);
  return Stream::from_pointer(stream);
}

void Gpu::destroy_stream(Stream stream) noexcept {
  undo(driver_->cuStreamDestroy_v2, raw(stream));
}

Fence Gpu::record(Stream stream, unsigned event_flags) {
  const Scope scope = enter();
  refuse_capture(stream, "record a fence on");
  Context owner = context_of(stream);
  const Scope owners(*driver_, owner);
  auto event = std::make_shared<CudaEvent>(*this, owner, event_flags);
  driver_->call(driver_->cuEventRecord, event->get(), raw(stream));
  return Fence(std::move(event));
}

void Gpu::wait(Stream stream, RawEvent event) {
  const Scope scope = enter();
  refuse_capture(stream, "hold");
  driver_->call(driver_->cuStreamWaitEvent, raw(stream), event, 0U);
}

void Gpu::synchronize(Stream stream) {
  const Scope scope = enter();
  refuse_capture(stream, "wait for");
  driver_->call(driver_->cuStreamSynchronize, raw(stream));
}

void Gpu::synchronize() {
  const Scope scope = enter();
  driver_->call(driver_->cuCtxSynchronize);
}

void Gpu::synchronize_all() {
  for (int i = 0; i < driver_->device_count(); ++i) {
    if (i == index_ || at(i).has_context()) {
      at(i).synchronize();
    }
  }
}

bool Gpu::synchronize_with_peers() {
  bool has_all = true;
  for (int i = 0; i < driver_->device_count(); ++i) {
    Gpu& other = at(i);
    if (i == index_) {
      synchronize();
    } else if (other.has_context()) {
      ++other.waiting_peers_;
      const Undo done([&] { --other.waiting_peers_; });
      if (other.captures_ == 0) {
        other.synchronize();
      } else {
        has_all = false;
      }
    }
  }
  return has_all;
}

void Gpu::begin_capture() {
  ++captures_;
  Undo undo([&] { --captures_; });
  while (waiting_peers_ != 0) {
    interruptibly::sleep_for(std::chrono::microseconds(100));
  }
  undo.dismiss();
}

}  // namespace tenure::cuda

namespace tenure {

std::vector<CudaDeviceInfo> cuda_devices() {
  std::vector<CudaDeviceInfo> devices(static_cast<std::size_t>(cuda::Driver::get().device_count()));
  for (int index = 0; CudaDeviceInfo & device : devices) {
    const cuda::Gpu& gpu = cuda::Gpu::at(index++);
    device = {.name = gpu.name(),
              .memory = gpu.total_memory(),
              .virtual_memory = gpu.has(cuda::attribute_virtual_memory),
              .unified_memory = gpu.has_unified_memory(),
              .numa_node = gpu.numa_node()};
  }
  return devices;
}

}  // namespace tenure
