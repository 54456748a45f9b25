#include "storage/cuda/driver.hpp"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/undo.hpp"
#include "os/library.hpp"
#include "os/lock.hpp"
#include "tenure/error.hpp"

namespace tenure::cuda {
namespace {

constexpr const char* driver_library = "libcuda.so.1";

constexpr const char* fork_refusal =
    "CUDA cannot be used in the forked child of a process that used it; start the child with exec "
    "or spawn";

std::atomic<bool> exiting{false};

template <typename Signature>
void resolve(const Library& library, Function<Signature>& function) {
  function.address = reinterpret_cast<Signature*>(library.symbol(function.name));
  if (function.address == nullptr) {
    throw Error(ErrorCode::driver, std::string("the CUDA driver has no ") + function.name +
                                       "; install an NVIDIA driver for CUDA 12.0 or later");
  }
}

template <typename... Parameters>
void resolve_optional(const Library& library, Function<Result(Parameters...)>& function) {
  function.address = reinterpret_cast<Result (*)(Parameters...)>(library.symbol(function.name));
  if (function.address == nullptr) {
    function.address = [](Parameters...) { return error_not_supported; };
  }
}

// For the errors whose cause is not in the call that returns them.
const char* advice_for(Result result) {
  if (std::find(sticky_errors.begin(), sticky_errors.end(), result) != sticky_errors.end()) {
    return "; earlier work on the device faulted, and CUDA is lost until the process restarts "
           "(CUDA_LAUNCH_BLOCKING=1 shows which launch it was)";
  }
  switch (result) {
    case error_not_initialized:
      return "; if this process is the forked child of one that used CUDA, start it with exec or "
             "spawn";
    case error_stub_library:
      return "; the libcuda.so.1 that was found is the toolkit's stub, so take its stubs folder "
             "out of the library path";
    case error_context_is_destroyed:
      return "; the device was reset, so open its sources and allocators again";
    case error_system_driver_mismatch:
      return "; libcuda.so.1 and the kernel's module differ, as after an upgrade with no reboot";
    default:
      return "";
  }
}

}  // namespace

Driver::Driver() : fork_depth_(fork_depth()) {
  std::string reason;
  const std::optional<Library> library = Library::try_open(driver_library, reason);
  if (!library) {
    throw Error(ErrorCode::driver, "there is no CUDA driver (" + reason +
                                       "); install NVIDIA's driver, or in a container pass it in");
  }
#define TENURE_CUDA_RESOLVE(name, parameters) resolve(*library, name);
  TENURE_CUDA_FUNCTIONS(TENURE_CUDA_RESOLVE)
#undef TENURE_CUDA_RESOLVE
#define TENURE_CUDA_RESOLVE(name, parameters) resolve_optional(*library, name);
  TENURE_CUDA_OPTIONAL_FUNCTIONS(TENURE_CUDA_RESOLVE)
  TENURE_CUDA_BATCH_FUNCTIONS(TENURE_CUDA_RESOLVE)
#undef TENURE_CUDA_RESOLVE
  // Some other library may have started CUDA in the parent.
  if (!call_unless(fork_depth_ != 0 ? error_not_initialized : success, cuInit, 0U)) {
    throw Error(ErrorCode::not_accessible, fork_refusal);
  }
  call(cuDeviceGetCount, &device_count_);
}

// No lock is held: cuInit may fork, which takes every lock. Loading twice does no harm.
const Driver& Driver::get() {
  static std::atomic<const Driver*> loaded{nullptr};
  const Driver* driver = loaded.load(std::memory_order_acquire);
  if (driver == nullptr) {
    std::unique_ptr<const Driver> fresh(new Driver);
    if (loaded.compare_exchange_strong(driver, fresh.get(), std::memory_order_acq_rel)) {
      driver = fresh.release();
      // Registered after the driver's own handlers, so it runs before them.
      std::atexit([] { exiting.store(true, std::memory_order_relaxed); });
    }
  }
  return *driver;
}

bool Driver::is_installed() {
  std::string reason;
  return Library::try_open(driver_library, reason).has_value();
}

bool Driver::usable() const noexcept {
  return fork_depth() == fork_depth_ && !exiting.load(std::memory_order_relaxed);
}

void Driver::require_usable() const {
  if (!usable()) [[unlikely]] {
    throw Error(ErrorCode::not_accessible, fork_depth() != fork_depth_
                                               ? fork_refusal
                                               : "CUDA cannot be used while the process exits");
  }
}

void Driver::fail(const char* function, Result result) const {
  std::string text = std::string(function) + " failed: ";
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (result == error_deinitialized) {
    exiting.store(true, std::memory_order_relaxed);
    text += "the driver has shut down";
  } else if (cuGetErrorName.address(result, &name) == success &&
             cuGetErrorString.address(result, &meaning) == success) {
    text += std::string(meaning) + " (" + name + ")";
  } else {
    text += "CUDA error " + std::to_string(result);
  }
  throw Error(ErrorCode::driver, text + advice_for(result));
}

Scope::Scope(const Driver& driver, Context context) : driver_(driver) {
  driver.call(driver.cuCtxPushCurrent_v2, context);
  Undo undo([&] { pop(); });
  driver.call(driver.cuThreadExchangeStreamCaptureMode, &capture_mode_);
  undo.dismiss();
}

Scope::~Scope() {
  succeeds([&] { driver_.call(driver_.cuThreadExchangeStreamCaptureMode, &capture_mode_); });
  pop();
}

void Scope::pop() const noexcept {
  Context popped = nullptr;
  succeeds([&] { driver_.call(driver_.cuCtxPopCurrent_v2, &popped); });
}

}  // namespace tenure::cuda
