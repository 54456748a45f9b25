#include "cuda_streams.hpp"

#include "cuda_status.hpp"
#include "tenure/pool.h"
#include "tenure/stream.hpp"

namespace tenure::adapters {

void* CudaStreams::allocate(std::size_t size, void* stream, StreamLife life) {
  if (life != StreamLife::ordered && reuse_ == Reuse::stream_ordered) [[unlikely]] {
    confine();
  }
  if (!is_default_stream(stream)) {
    if (life == StreamLife::unknown) {
      return allocate_borrowed(size, stream);
    }
    if (life == StreamLife::process) {
      keep(stream);
    }
  }
  return allocate_or_release(size, stream);
}

void CudaStreams::confine() {
  reuse_ = tenure_confine_to_streams(pool_) == TENURE_OK ? Reuse::confined : Reuse::after_device;
}

void CudaStreams::wait_for_other_streams(void* stream) {
  const std::lock_guard guard(mutex_);
  if (freers_.size() > freers_.count(stream) && !context_.is_capturing(stream)) {
    synchronize(Place{Kind::cuda, device_});
    freers_.clear();
  }
}

void CudaStreams::give_back(void* pointer, void* stream) {
  if (reuse_ == Reuse::after_device) {
    freers_.insert(stream);
  }
  tenure_free(pool_, pointer, stream);
}

void* CudaStreams::allocate_or_release(std::size_t size, void* stream) {
  for (bool retried = false;; retried = true) {
    if (void* const pointer = tenure_allocate(pool_, size, stream)) [[likely]] {
      // Afterwards, since another thread may have freed these bytes a moment ago.
      if (reuse_ == Reuse::after_device &&
          status_of([&] { wait_for_other_streams(stream); }) != TENURE_OK) [[unlikely]] {
        tenure_free(pool_, pointer, stream);
        throw Error(ErrorCode::driver, cuda_failure);
      }
      return pointer;
    }
    const Error failure = last_failure();
    if (retried || failure.code() != ErrorCode::out_of_memory || !release_held()) {
      throw Error(failure);
    }
  }
}

void* CudaStreams::allocate_borrowed(std::size_t size, void* stream) {
  const std::optional<std::uint64_t> id = context_.identify(stream);
  if (id) {
    const std::lock_guard guard(mutex_);
    if (const auto held = held_.extract(id)) {
      for (void* const pointer : held.mapped()) {
        give_back(pointer, stream);
      }
    }
  }
  void* const pointer = allocate_or_release(size, stream);
  try {
    const std::lock_guard guard(mutex_);
    borrowed_[pointer] = {id, captures_ended_};
    borrowed_count_ = borrowed_.size();
  } catch (...) {
    tenure_free(pool_, pointer, stream);
    throw;
  }
  return pointer;
}

void CudaStreams::keep(void* stream) {
  const std::lock_guard guard(mutex_);
  if (!registered_.contains(stream) && !context_.is_capturing(stream) &&
      tenure_stream_register(pool_, stream) == TENURE_OK) {
    registered_.insert(stream);
  }
}

void CudaStreams::free(void* pointer, void* stream) {
  if (borrowed_count_.load(std::memory_order_relaxed) != 0 && hold(pointer)) {
    return;
  }
  if (reuse_ == Reuse::after_device) [[unlikely]] {
    const std::lock_guard guard(mutex_);
    give_back(pointer, stream);
  } else {
    tenure_free(pool_, pointer, stream);
  }
}

bool CudaStreams::hold(void* pointer) {
  const std::lock_guard guard(mutex_);
  const auto entry = borrowed_.extract(pointer);
  borrowed_count_ = borrowed_.size();
  if (!entry) {
    return false;
  }
  // A stream exists for as long as the capture in which it made the block goes on.
  const auto [stream_id, captures_ended] = entry.mapped();
  if (!stream_id && open_captures_ != 0 && captures_ended == captures_ended_) {
    return false;
  }
  held_[stream_id].push_back(pointer);
  return true;
}

void CudaStreams::free_after_device(void* pointer) {
  const std::lock_guard guard(mutex_);
  borrowed_.erase(pointer);
  borrowed_count_ = borrowed_.size();
  held_[std::nullopt].push_back(pointer);
}

bool CudaStreams::release_held() {
  const std::lock_guard guard(mutex_);
  if (held_.empty() || open_captures_ != 0) {
    return false;
  }
  synchronize(Place{Kind::cuda, device_});
  for (const auto& [stream_id, pointers] : held_) {
    for (void* const pointer : pointers) {
      tenure_free(pool_, pointer, nullptr);
    }
  }
  held_.clear();
  return true;
}

std::size_t CudaStreams::held_bytes() const {
  const std::lock_guard guard(mutex_);
  std::size_t bytes = 0;
  for (const auto& [stream_id, pointers] : held_) {
    for (void* const pointer : pointers) {
      bytes += tenure_size_of(pool_, pointer);
    }
  }
  return bytes;
}

void CudaStreams::capture_begins() noexcept {
  const std::lock_guard guard(mutex_);
  ++open_captures_;
}

void CudaStreams::capture_ended() noexcept {
  const std::lock_guard guard(mutex_);
  --open_captures_;
  ++captures_ended_;
}

}  // namespace tenure::adapters
