// The typed interface of the stream arenas.
#include "tenure/stream_arenas.hpp"

#include <cstring>
#include <ostream>
#include <utility>

#include "allocators/streams/lanes.hpp"
#include "base/text.hpp"
#include "tenure/copy.hpp"

namespace tenure {

using namespace scratch;

namespace {

// Memory that the host can address is idle when it is handed out, and the caller may write to it
// at once. A fill queued on the stream would land on top of that.
void zero_on_host(Address address, std::size_t size) noexcept {
  std::memset(reinterpret_cast<void*>(address), 0, size);
}

Lane::Outcome take_locked(Lanes& lanes, std::size_t size, Stream stream, bool zeroed, bool paid,
                          Pressure& below) {
  Commons& commons = lanes.commons();
  Undo refund([&] {
    if (paid) {
      commons.used.cancel(size);
    }
  });
  if (size == 0) {
    throw Error(ErrorCode::invalid_argument, "stream arenas cannot allocate 0 bytes");
  }
  lanes.refuse_if_inherited();
  Held held = lanes.hold(stream);
  if (!held) {
    throw Error(ErrorCode::invalid_argument,
                "stream " + to_hex(stream.handle) + " is not registered with " + lanes.name());
  }
  Lane& lane = *held.mutex();
  const Lane::Mark before = lane.mark();
  const Lane::Outcome outcome = lane.take(size, below, paid);
  if (outcome.refusal) {
    return outcome;
  }
  refund.dismiss();
  const bool on_host = commons.place.host_accessible();
  if (zeroed && !on_host) {
    Undo undo([&] {
      lane.note_free(stream);
      lane.rewind(before);
    });
    fill(Region{commons.place, outcome.address, size}, 0, stream);
    undo.dismiss();
  }
  lane.take_seat();
  held.unlock();
  if (zeroed && on_host) {
    zero_on_host(outcome.address, size);
  }
  return outcome;
}

bool try_take_quickly(Lanes& lanes, std::size_t size, Stream stream, Address& address,
                      bool& paid) noexcept {
  Lane* const lane = lanes.guess(stream);
  return lane != nullptr && !lanes.inherited() &&
         lane->try_take_seated(size, stream, address, paid);
}

// A fill that can fail is made under the lock, where the allocation can still be taken back.
Lane::Outcome take_slowly(Lanes& lanes, std::size_t size, Stream stream, bool zeroed, bool paid) {
  Address address = 0;
  if (zeroed && lanes.commons().place.host_accessible() &&
      try_take_quickly(lanes, size, stream, address, paid)) {
    zero_on_host(address, size);
    return {address, {}};
  }
  for (Pressure below;; paid = false) {
    const Lane::Outcome outcome = take_locked(lanes, size, stream, zeroed, paid, below);
    if (!outcome.refusal || !below.relieve()) {
      return outcome;
    }
  }
}

// These two are apart so that the fast paths have no values to keep across a call.
[[gnu::noinline]] std::optional<Region> try_allocate_slowly(Lanes& lanes, std::size_t size,
                                                            Stream stream, bool zeroed, bool paid) {
  const Lane::Outcome outcome = take_slowly(lanes, size, stream, zeroed, paid);
  if (outcome.refusal) {
    return std::nullopt;
  }
  return Region{lanes.commons().place, outcome.address, size};
}

[[gnu::noinline]] Region allocate_slowly(Lanes& lanes, std::size_t size, Stream stream, bool zeroed,
                                         bool paid) {
  const Lane::Outcome outcome = take_slowly(lanes, size, stream, zeroed, paid);
  if (outcome.refusal) {
    throw lanes.explain(size, stream, outcome.refusal);
  }
  return {lanes.commons().place, outcome.address, size};
}

}  // namespace

StreamArenas::StreamArenas(std::shared_ptr<Source> source, StreamArenasOptions options)
    : lanes_(std::make_unique<Lanes>(std::move(source), options)) {}

StreamArenas::~StreamArenas() = default;

void StreamArenas::register_stream(Stream stream) {
  if (!lanes_->try_open(stream)) {
    throw Error(ErrorCode::already_registered,
                "stream " + to_hex(stream.handle) + " is already registered");
  }
  if (const Held held = lanes_->hold(stream)) {
    Undo undo([&] { lanes_->close(*held.mutex()); });
    held.mutex()->set_promised(true);
    undo.dismiss();
  }
}

void StreamArenas::unregister_stream(Stream stream) noexcept {
  if (const Held held = lanes_->hold(stream)) {
    lanes_->close(*held.mutex());
  }
}

bool StreamArenas::has_stream(Stream stream) const {
  return lanes_->hold(stream).owns_lock();
}

std::vector<Stream> StreamArenas::streams() const {
  return lanes_->streams();
}

[[gnu::flatten]] std::optional<Region> StreamArenas::try_allocate(std::size_t size, Stream stream,
                                                                  ScratchOptions options) {
  Lanes& lanes = *lanes_;
  Address address = 0;
  bool paid = false;
  if (!options.zeroed && try_take_quickly(lanes, size, stream, address, paid)) [[likely]] {
    return Region{lanes.commons().place, address, size};
  }
  return try_allocate_slowly(lanes, size, stream, options.zeroed, paid);
}

[[gnu::flatten]] Region StreamArenas::allocate(std::size_t size, Stream stream,
                                               ScratchOptions options) {
  Lanes& lanes = *lanes_;
  Address address = 0;
  bool paid = false;
  if (!options.zeroed && try_take_quickly(lanes, size, stream, address, paid)) [[likely]] {
    return {lanes.commons().place, address, size};
  }
  return allocate_slowly(lanes, size, stream, options.zeroed, paid);
}

void StreamArenas::reset(Stream stream) noexcept {
  if (const Held held = lanes_->hold(stream)) {
    held.mutex()->reset();
  }
}

std::size_t StreamArenas::trim(std::size_t keep) {
  std::size_t released = 0;
  lanes_->visit([&](Lane& lane) { released += lane.trim(keep); });
  if (keep == 0) {
    lanes_->commons().source->flush();
  }
  return released;
}

std::size_t StreamArenas::used(Stream stream) const {
  const Held held = lanes_->hold(stream);
  return held ? held.mutex()->used() : 0;
}

std::size_t StreamArenas::total() const noexcept {
  return lanes_->commons().used.total();
}

Place StreamArenas::place() const noexcept {
  return lanes_->commons().place;
}

Stats StreamArenas::stats() const {
  return lanes_->stats(lanes_->commons().used);
}

void StreamArenas::check() const {
  lanes_->check();
}

std::ostream& operator<<(std::ostream& out, const StreamArenas& arenas) {
  return out << "arenas of " << arenas.streams().size() << " streams on " << arenas.place() << ": "
             << arenas.stats();
}

}  // namespace tenure
