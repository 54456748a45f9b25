// Taking and freeing slices, where the fast paths will not do: stream order is kept here.
#include "allocators/persistent/state.hpp"

#include <atomic>
#include <bit>
#include <sstream>

#include "base/undo.hpp"

namespace tenure::persistent {
namespace {

// No larger request can be served, and padding a smaller one cannot wrap.
constexpr std::size_t max_slice = std::size_t{1} << 56;

std::atomic<std::uint64_t> pools_made{0};

}  // namespace

std::shared_ptr<State> State::create(std::shared_ptr<Source> source, PersistentOptions options) {
  if (!source) {
    throw Error(ErrorCode::invalid_argument, "a persistent pool needs a source");
  }
  if (source->place().read_only()) {
    throw Error(ErrorCode::invalid_configuration,
                "a persistent pool cannot use " + source->name() + ", which is read-only");
  }
  if (!std::has_single_bit(options.alignment) || options.alignment > max_slice) {
    throw Error(ErrorCode::invalid_configuration, "the alignment must be a power of two up to " +
                                                      format_size(max_slice) + ", not " +
                                                      std::to_string(options.alignment));
  }
  if (options.max_size == 0) {
    throw Error(ErrorCode::invalid_configuration, "a maximum size of 0 would refuse every request");
  }
  return {new State(std::move(source), options), [](State* state) { state->abandon(); }};
}

// The device may still be at work in a free slice that it can reach, so those are not poisoned.
State::State(std::shared_ptr<Source> source, PersistentOptions options)
    : poison_(source->place().host_accessible() && !source->place().device_accessible()),
      fork_(source->place().survives_fork()),
      alignment_(options.alignment),
      max_size_(std::min(
          {options.max_size, max_slice, align_down(source->largest_request(), alignment_)})),
      max_fast_size_(source->place().device_accessible() ? 0 : max_size_),
      number_(++pools_made),
      token_salt_(number_ * 0x9e3779b9),
      order_(source->place()),
      source_(std::move(source)),
      cursors_(source_->place(), number_) {
  update_plain();
}

bool State::has_size(std::size_t size) const {
  const std::lock_guard guard(lock_);
  return size - 1 < max_slice && sizes_.find(align_up(size, alignment_)) != nullptr;
}

void State::register_stream(Stream stream) {
  const std::lock_guard guard(lock_);
  order_.register_stream(stream);
}

void State::retire_stream(Stream stream) {
  const std::lock_guard guard(lock_);
  order_.retire_stream(stream);
}

Slot& State::find(const Binding& binding) const {
  const SliceId id = binding.id();
  Slot* slot = id.slice < slots_.size() ? slots_[id.slice].get() : nullptr;
  if (slot == nullptr || slot->references == 0 || id_of(*slot) != id) {
    std::ostringstream text;
    text << id << " is not live in " << name();
    throw Error(ErrorCode::not_found, text.str());
  }
  return *slot;
}

void State::add_stream(Slot& slot, Stream stream) const {
  std::vector<Stream>& others = slot.other_streams;
  if (order_.queued() && stream != slot.stream &&
      std::find(others.begin(), others.end(), stream) == others.end()) {
    others.push_back(stream);
  }
}

void State::refuse_forked_child() const {
  if (is_forked()) {
    throw ForkGuard::refusal(name());
  }
}

[[gnu::noinline]] Slot* State::take_slowly(std::size_t size, Stream stream, Way way) {
  if (size == 0) {
    return nullptr;
  }
  refuse_forked_child();
  std::unique_lock guard(lock_);
  Slot* slot = nullptr;
  Pressure below;
  for (bool again = accepts(size); again; guard.lock()) {
    slot = try_reuse_or_make(align_up(size, alignment_), stream, way, below);
    if (slot != nullptr || !below.pending()) {
      break;
    }
    const std::size_t live = report_.usage.live_bytes;
    guard.unlock();
    again = below.relieve(live);
  }
  if (slot == nullptr) {
    failed_allocations_ += way != Way::reuse ? 1 : 0;
    return nullptr;
  }
  capture_.note(hand_out(*slot, size, stream, way));
  const bool idle = capture_.is_open();  // opening it waited for the device
  guard.unlock();

  // Nobody else touches the fences of a live slice, so other threads need not wait too.
  for (; !idle && !slot->fences.empty(); slot->fences.pop_back()) {
    wait_out(slot->fences.back(), source_->place());
  }
  return slot;
}

Slot* State::try_reuse_or_make(std::size_t padded, Stream stream, Way way, Pressure& below) {
  if (SlotList* list = way != Way::make ? find_reusable(padded, stream) : nullptr) {
    const auto reuse = [&] { return try_reuse(*list, stream, way); };
    return list->front()->address != 0 ? reuse() : below.collect(reuse);
  }
  const auto make = [&] { return try_make(padded, dry_runs_ == 0 || way == Way::block); };
  return way != Way::reuse ? below.collect(make) : nullptr;
}

SlotList* State::find_reusable(std::size_t padded, Stream stream) const noexcept {
  SizeClass* size_class = sizes_.find(padded);
  if (size_class == nullptr) {
    return nullptr;
  }
  if (capture_.is_open_on(stream) && size_class->free_in_capture.front() != nullptr) {
    return &size_class->free_in_capture;
  }
  return size_class->free.front() != nullptr ? &size_class->free : nullptr;
}

Slot* State::try_reuse(SlotList& list, Stream stream, Way way) {
  Slot& slot = *list.front();
  if (slot.address == 0) {
    if (way == Way::block && !try_map(slot)) {
      return nullptr;
    }
  } else if (order_.queued() && !capture_.is_open()) {
    if (unsettled_ || order_.host_writes()) {
      order_.identify(stream);  // refuses a capturing stream, whose graph a host wait would break
      settle();
    }
    if (!order_.host_writes()) {
      order_.before_use(stream);
    }
  }
  return &list.pop_front();
}

[[gnu::noinline]] void State::shelve_slowly_and_unlock(Slot& slot) noexcept {
  slot.marks.clear();
  if (capture_.is_open()) {
    hold_back(slot);
  } else {
    order_free(slot, slot.stream);
    for (const Stream stream : slot.other_streams) {
      order_free(slot, stream);
    }
    if (abandoned_) {
      discard(slot);
    } else {
      shelve(slot);
    }
  }
  slot.other_streams.clear();
  const bool last = abandoned_ && report_.usage.live_slices == 0;
  lock_.unlock();
  if (last) {
    delete this;
  }
}

void State::order_free(Slot& slot, Stream stream) noexcept {
  if (slot.address == 0) {
    return;
  }
  if (!host_must_wait()) {
    order_.note_free(stream);
    return;
  }
  const Fence fence = order_.fence_at_free(stream);
  if (!succeeds([&] { slot.fences.push_back(fence); })) {
    wait_out(fence, source_->place());
  }
}

// The latest slice is the warmest, but the oldest is the likeliest to need no wait. Those with no
// memory always come last.
void State::shelve(Slot& slot) noexcept {
  if (slot.address == 0 || (host_must_wait() && report_.unmapped_slices == 0)) {
    slot.size_class->free.push_back(slot);
  } else {
    slot.size_class->free.push_front(slot);
  }
}

}  // namespace tenure::persistent
