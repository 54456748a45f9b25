#include "cuda_device.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <string>

#include "cuda_status.hpp"

namespace tenure::adapters {
namespace {

std::atomic<CudaDevice::Opener> device_opener = nullptr;
std::array<std::atomic<CudaDevice*>, CudaDevice::max_count> open_devices{};
std::atomic<int> device_count = 0;
bool devices_inherited = false;

// Another thread may have held their locks.
void forget_devices() {
  devices_inherited |= device_count.exchange(0) != 0;
  std::fill(open_devices.begin(), open_devices.end(), nullptr);
}

[[maybe_unused]] const int watching_forks = ::pthread_atfork(nullptr, nullptr, forget_devices);

}  // namespace

// An unknown statistic is -1, which is no limit.
CudaDevice::CudaDevice(int index, tenure_allocator* pool)
    : pool_(pool),
      spec_limit_(static_cast<std::size_t>(tenure_stat(pool, "limit_bytes"))),
      context_(index),
      streams_(index, pool, context_),
      graphs_(pool, context_, streams_) {}

void CudaDevice::set_opener(Opener opener) noexcept {
  device_opener = opener;
}

CudaDevice* CudaDevice::find(int index) noexcept {
  return index >= 0 && index < max_count ? open_devices[index].load() : nullptr;
}

int CudaDevice::count() noexcept {
  return device_count;
}

CudaDevice& CudaDevice::at(int index) {
  if (CudaDevice* const device = find(index)) [[likely]] {
    return *device;
  }
  if (devices_inherited) {
    throw Error(ErrorCode::not_accessible,
                "CUDA cannot be used in a child that was forked after its parent used it");
  }
  if (index < 0 || index >= max_count || device_opener == nullptr) {
    throw Error(ErrorCode::not_found, "no adapter serves CUDA device " + std::to_string(index));
  }
  std::array<char, 2048> reason{};
  tenure_allocator* const pool = device_opener.load()(index, reason.data(), reason.size());
  if (pool == nullptr) {
    throw Error(ErrorCode::invalid_configuration, reason.data());
  }

  std::unique_ptr<CudaDevice> made(new CudaDevice(index, pool));
  for (int count = device_count; count <= index;) {
    count = device_count.compare_exchange_weak(count, index + 1) ? index + 1 : count;
  }
  CudaDevice* earlier = nullptr;
  return open_devices[index].compare_exchange_strong(earlier, made.get()) ? *made.release()
                                                                          : *earlier;
}

void* CudaDevice::allocate(std::size_t size, void* stream, StreamLife life) {
  const std::optional<PoolId> scope = graphs_.route(stream);
  void* const pointer = streams_.allocate(rounded(size), stream, life);
  if (scope) {
    try {
      graphs_.note(pointer, *scope);
    } catch (...) {
      streams_.free(pointer, stream);
      throw;
    }
  }
  return pointer;
}

// If the heap has no room to note a block, it stays live, which is safe.
void CudaDevice::free(void* pointer, void* stream) noexcept {
  status_of([&] {
    if (!graphs_.keep(pointer)) {
      streams_.free(pointer, stream);
    }
  });
}

std::size_t CudaDevice::trim() {
  streams_.release_held();
  return tenure_trim(pool_, 0);
}

void CudaDevice::set_limit(std::size_t limit) {
  streams_.release_held();
  require_ok(tenure_set_limit(pool_, std::min(limit, spec_limit_)));
}

}  // namespace tenure::adapters
