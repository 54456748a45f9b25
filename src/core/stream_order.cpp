#include "core/stream_order.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/undo.hpp"
#include "tenure/error.hpp"
#include "tenure/interrupt.hpp"

namespace tenure {
namespace {

// The driver's ids count up from 0, so these never meet them.
constexpr std::uint64_t lazy_bit = std::uint64_t{1} << 63;
constexpr std::uint64_t retired_id = ~std::uint64_t{0};

class AllWork final : public Event {
 public:
  explicit AllWork(Device& device) : device_(device) {}

  bool passed() const override { return false; }
  void synchronize() const override { device_.synchronize_all(); }
  void hold(Place /*place*/, Stream /*stream*/) const override { synchronize(); }

 private:
  Device& device_;
};

}  // namespace

StreamOrder::StreamOrder(Place place)
    : place_(place),
      device_(device_of(place)),
      everything_(device_ != nullptr ? std::make_shared<AllWork>(*device_) : nullptr) {}

void StreamOrder::register_stream(Stream stream) {
  if (!registered_.insert(stream).second) {
    throw Error(ErrorCode::already_registered,
                "stream " + to_hex(stream.handle) + " is already registered");
  }
}

void StreamOrder::retire_stream(Stream stream) {
  if (!registered_.contains(stream)) {
    throw Error(ErrorCode::not_registered,
                "stream " + to_hex(stream.handle) + " is not registered");
  }
  if (queued() && is_lazy(stream)) {
    const std::uint64_t id = identify(stream);
    for (Freer& entry : freers_) {
      std::erase(entry.waiters, id);
      if (entry.id == id) {
        entry = {.id = retired_id,
                 .stream = {},
                 .fence = entry.unrecorded ? fence_at_free(stream) : entry.fence};
      }
    }
  }
  registered_.erase(stream);
}

bool StreamOrder::is_lazy(Stream stream) const noexcept {
  return stream == Stream{} || device_->is_default(stream) ||
         (registered_.contains(stream) && !device_->is_per_thread(stream));
}

std::uint64_t StreamOrder::identify(Stream stream) const {
  if (!queued()) {
    return stream.handle;
  }
  if (is_lazy(stream)) {
    return lazy_bit | (device_->is_default(stream) ? 0 : stream.handle);
  }
  if (const std::optional<std::uint64_t> id = device_->identify(stream)) {
    return *id;
  }
  throw Error(
      ErrorCode::operation_failed,
      "stream " + to_hex(stream.handle) + " is capturing a graph; allocate before that begins");
}

StreamOrder::Freer& StreamOrder::freer(std::uint64_t id, Stream stream) {
  const auto entry = std::find_if(freers_.begin(), freers_.end(),
                                  [&](const Freer& other) { return other.id == id; });
  return entry != freers_.end() ? *entry : freers_.emplace_back(Freer{id, stream});
}

Fence StreamOrder::fence_at_free(Stream stream) const noexcept {
  Fence fence = everything_;
  if (queued()) {
    succeeds([&] { fence = device_->record(stream); });
  }
  return fence;
}

void StreamOrder::note_free(Stream stream) noexcept {
  lost_track_ |= queued() && !succeeds([&] {
                   Freer& entry = freer(identify(stream), stream);
                   entry.waiters.clear();
                   entry.unrecorded = is_lazy(stream);
                   if (!entry.unrecorded) {
                     entry.fence = device_->record(stream);
                   }
                 });
}

void StreamOrder::before_use(Stream stream) {
  if (!queued()) {
    return;
  }
  const std::uint64_t id = identify(stream);
  if (lost_track_) {
    const InterruptScope none;  // under the allocator's lock
    everything_.synchronize();
    lost_track_ = false;
    freers_.clear();
  }
  for (std::size_t i = freers_.size(); i-- > 0;) {
    Freer& entry = freers_[i];
    if (entry.id == id || std::count(entry.waiters.begin(), entry.waiters.end(), id) != 0) {
      continue;
    }
    if (entry.unrecorded) {
      entry.fence = device_->record(entry.stream);
      entry.unrecorded = false;
    }
    if (entry.fence.passed()) {
      freers_.erase(freers_.begin() + static_cast<std::ptrdiff_t>(i));
    } else {
      entry.fence.hold(place_, stream);
      entry.waiters.push_back(id);
    }
  }
}

std::vector<Fence> StreamOrder::unfinished_frees() const {
  std::vector<Fence> fences(lost_track_ ? 1 : 0, everything_);
  for (const Freer& entry : freers_) {
    fences.push_back(entry.unrecorded ? device_->record(entry.stream) : entry.fence);
  }
  return fences;
}

void StreamOrder::finish_frees() {
  const InterruptScope none;  // under the allocator's lock
  for (; !freers_.empty(); freers_.pop_back()) {
    const Freer& entry = freers_.back();
    (entry.unrecorded ? device_->record(entry.stream) : entry.fence).synchronize();
  }
  if (lost_track_) {
    everything_.synchronize();
    lost_track_ = false;
  }
}

void StreamOrder::wait_for_frees() noexcept {
  for (const Freer& entry : freers_) {
    wait_out(entry.unrecorded ? fence_at_free(entry.stream) : entry.fence, place_);
  }
  if (lost_track_) {
    wait_out(everything_, place_);
  }
  lost_track_ = false;
  freers_.clear();
}

}  // namespace tenure
