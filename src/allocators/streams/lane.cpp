#include "allocators/streams/lane.hpp"

#include <algorithm>
#include <utility>

namespace tenure::scratch {
namespace {

constexpr std::size_t max_step = 64 * MiB;
constexpr std::size_t source_alignment = 256;

}  // namespace

Commons::Commons(std::shared_ptr<Source> from, const StreamArenasOptions& chosen)
    : source(std::move(from)),
      options(chosen),
      place(source->place()),
      poison(place.host_accessible() && !place.device_accessible()),
      used(options.limit) {}

Refusal Commons::check_limits(std::size_t stream_used, std::size_t size, bool paid) const noexcept {
  if (const std::size_t left = options.per_stream - stream_used; size > left) {
    return {Refusal::Cause::stream_limit, left};
  }
  if (const std::size_t left = used.left(); !paid && size > left) {
    return {Refusal::Cause::overall_limit, left};
  }
  return {};
}

Lane::Lane(Commons& commons, std::uint32_t number)
    : commons_(commons),
      chunks_(commons.poison),
      gate_(commons.used),
      number_(number),
      order_(commons.place) {}

// The stream may be gone by now, so this waits only for fences that exist, and for the device.
Lane::~Lane() {
  if (chunks_.reserved() == 0) {
    return;
  }
  if (order_.host_writes() || !promised_) {
    order_.wait_for_frees();
  }
  wait_out(commons_.place);
  chunks_.rewind({});
  while (chunks_.has_spare()) {
    chunks_.release_spare();
  }
}

void Lane::open(Stream stream) noexcept {
  stream_ = stream;
  open_.store(true, std::memory_order_release);
}

void Lane::close() noexcept {
  reset();
  order_.wait_for_frees();
  trim(0);
  succeeds([&] { set_promised(false); });
  peak_used_ = 0;
  open_.store(false, std::memory_order_relaxed);
}

// A lazy fence would make the host wait for work that came after the free, too.
void Lane::set_promised(bool promised) {
  if (promised != promised_ && !order_.host_writes()) {
    if (promised) {
      order_.register_stream(stream_);
    } else {
      order_.retire_stream(stream_);
    }
  }
  promised_ = promised;
}

bool Lane::must_grow(std::size_t size) const noexcept {
  return size > max_request || !chunks_.can_take(align_up(size, commons_.options.alignment));
}

Lane::Outcome Lane::take(std::size_t size, Pressure& below, bool paid) {
  if (const Refusal refusal = commons_.check_limits(used_, size, paid)) {
    return {0, refusal};
  }
  const std::size_t rounded = align_up(std::min(size, max_request), commons_.options.alignment);
  wait_for_reuse();
  std::optional<Chunk> fresh;
  const auto fetch = [&] { return try_fetch(rounded); };
  if (must_grow(size) && (size > max_request || !(fresh = below.collect(fetch)))) {
    return {0, {Refusal::Cause::source, commons_.source->available()}};
  }
  // Only now, so that a request which the source refuses never stands in another stream's way.
  if (!paid && !commons_.used.try_add(size)) {
    return {0, {Refusal::Cause::overall_limit, std::min(commons_.used.left(), size - 1)}};
  }
  if (fresh) {
    // Sizes that keep growing would leave a trail of chunks that are too small.
    if (chunks_.spare_bytes() / 2 > std::max(peak_used_, rounded)) {
      trim(0);
    }
    commons_.reserved.add(fresh->storage.size());
    chunks_.add(std::move(*fresh));
  }
  room_.store(0, std::memory_order_relaxed);
  used_ += size;
  const Address address = chunks_.take(rounded);
  commons_.poison.lift(address, size);
  return {address, {}};
}

void Lane::wait_for_reuse() {
  if (!order_.queued()) {
    return;
  }
  if (!order_.host_writes()) {
    order_.before_use(stream_);
  } else if (std::exchange(rewound_, false)) {
    order_.wait_for_frees();
  }
}

std::optional<Chunk> Lane::try_fetch(std::size_t rounded) {
  const StreamArenasOptions& options = commons_.options;
  Source& source = *commons_.source;
  const std::size_t slack = saturating_subtract(options.alignment, source_alignment);
  const std::size_t step = std::min({std::max(options.first_chunk, std::min(reserved(), max_step)),
                                     options.per_stream, options.limit, max_request});
  const std::size_t least = rounded + slack;
  const std::size_t wanted = std::max(rounded, align_up(step, options.alignment)) + slack;
  const auto ask = [&](std::size_t size) {
    return size <= source.available() ? source.try_allocate(size) : std::nullopt;
  };
  chunks_.prepare();
  std::optional<Storage> storage = ask(wanted);
  if (!storage && least < wanted) {
    storage = ask(least);
  }
  if (!storage && least <= saturating_add(source.available(), chunks_.spare_bytes()) &&
      trim(0) != 0) {
    storage = ask(least);
  }
  if (!storage && source.traits().may_make_room && least > source.available()) {
    storage = source.try_allocate(least);
  }
  if (!storage) {
    return std::nullopt;
  }
  Chunk chunk(std::move(*storage), options.alignment);
  if (chunk.end - chunk.begin < rounded) {
    throw Error(ErrorCode::invalid_configuration,
                "stream arenas need storages aligned to 256 bytes, and " + source.name() +
                    " gave " + to_string(chunk.storage.region()));
  }
  return chunk;
}

void Lane::take_seat() noexcept {
  const std::size_t room = std::min(chunks_.room(), commons_.options.per_stream - used_);
  room_.store(align_down(room, commons_.options.alignment), std::memory_order_relaxed);
  gate_.take_seat();
}

void Lane::rewind(Mark to) noexcept {
  room_.store(0, std::memory_order_relaxed);
  rewound_ = true;
  peak_used_ = std::max(peak_used_, used_);
  chunks_.rewind(to.position);
  commons_.used.subtract(std::exchange(used_, to.used) - to.used);
}

void Lane::reset() noexcept {
  if (used_ != 0) {
    note_free(stream_);
    rewind({});
  }
}

std::size_t Lane::trim(std::size_t keep) noexcept {
  std::size_t released = 0;
  while (chunks_.has_spare() && commons_.reserved.total() > keep) {
    if (!succeeds([&] { order_.finish_frees(); })) {
      break;  // as while the stream is capturing
    }
    const std::size_t size = chunks_.release_spare();
    commons_.reserved.subtract(size);
    released += size;
  }
  return released;
}

void Lane::check() const {
  const std::size_t passed = chunks_.check();
  const std::size_t room = room_.load(std::memory_order_relaxed);
  invariant(used_ <= passed && (used_ == 0) == (passed == 0), "used bytes lie in chunks");
  invariant(used_ <= commons_.options.per_stream, "a stream keeps to its limit");
  invariant(used_ <= commons_.used.total(), "the total counts every stream");
  invariant(room <= chunks_.room() && room <= commons_.options.per_stream - used_,
            "the fast path stays inside the chunk and the limit");
  invariant(is_open() || reserved() == 0, "a closed lane has no memory");
  std::size_t counted = 0;
  for (const Entry& entry : entries_) {
    invariant(entry.before.used == counted, "entries are in the order of their allocation");
    counted += entry.size;
  }
  invariant(entries_.empty() || (entries_.back().block && counted == used_),
            "all that can be reclaimed has been");
}

}  // namespace tenure::scratch
