#include "allocators/streams/lanes.hpp"

#include <algorithm>
#include <bit>
#include <sstream>
#include <utility>

namespace tenure::scratch {
namespace {

std::shared_ptr<Source> checked(std::shared_ptr<Source> source, std::size_t alignment) {
  if (!source) {
    throw Error(ErrorCode::invalid_argument, "stream arenas need a source");
  }
  if (source->place().read_only()) {
    throw Error(ErrorCode::invalid_configuration,
                "stream arenas cannot use " + source->name() + ", which is read-only");
  }
  if (!std::has_single_bit(alignment) || alignment > GiB) {
    throw Error(
        ErrorCode::invalid_configuration,
        "the alignment must be a power of two, up to 1 GiB, and not " + std::to_string(alignment));
  }
  return source;
}

}  // namespace

Lanes::Lanes(std::shared_ptr<Source> source, const StreamArenasOptions& options)
    : commons_(checked(std::move(source), options.alignment), options),
      fork_(commons_.place.survives_fork()) {}

void Lanes::refuse_if_inherited() const {
  if (inherited()) {
    throw ForkGuard::refusal(name());
  }
}

Held Lanes::hold(Stream stream) const noexcept {
  for (Lane* lane = guess(stream);;) {
    if (lane != nullptr) {
      if (Held held(*lane); lane->serves(stream)) {
        return held;
      }
    }
    const std::lock_guard guard(lock_);
    lane = guess(stream);
    if (lane == nullptr) {
      return {};
    }
  }
}

Held Lanes::hold_number(std::uint64_t number) const noexcept {
  Lane* const lane = by_number_.find(number);
  return lane != nullptr ? Held(*lane) : Held();
}

bool Lanes::try_open(Stream stream) {
  const std::lock_guard guard(lock_);
  if (guess(stream) != nullptr) {
    return false;
  }
  by_stream_.prepare();
  if (closed_.empty()) {
    const auto number = static_cast<std::uint32_t>(all_.size() + 1);
    if (number >> number_bits != 0) {
      throw Error(ErrorCode::operation_failed, name() + " has " + std::to_string(all_.size()) +
                                                   " streams, and can have no more");
    }
    by_number_.prepare();
    closed_.reserve(std::bit_ceil(number));
    all_.push_back(std::make_unique<Lane>(commons_, number));
    by_number_.insert(number, all_.back().get());
    closed_.push_back(all_.back().get());
  }
  closed_.back()->open(stream);
  by_stream_.insert(stream.handle, closed_.back());
  closed_.pop_back();
  return true;
}

void Lanes::close(Lane& held) noexcept {
  held.close();
  const std::lock_guard guard(lock_);
  by_stream_.erase(held.stream().handle);
  closed_.push_back(&held);
}

std::vector<Stream> Lanes::streams() const {
  std::vector<Stream> found;
  {
    const std::lock_guard guard(lock_);
    by_stream_.visit([&](std::uint64_t handle, Lane*) { found.push_back({handle}); });
  }
  std::sort(found.begin(), found.end());
  return found;
}

std::string Lanes::name() const {
  return "streams(" + commons_.source->name() + ")";
}

std::size_t Lanes::capacity() const noexcept {
  return std::min(commons_.options.limit, commons_.source->meter().capacity());
}

Stats Lanes::stats(const Tally& live) const {
  return {.live_bytes = live.total(),
          .reserved_bytes = commons_.reserved.total(),
          .peak_live_bytes = live.peak(),
          .peak_reserved_bytes = commons_.reserved.peak(),
          .driver_calls = commons_.source->driver_calls()};
}

void Lanes::check() const {
  visit([&](const Lane& lane) {
    lane.check();
    const std::lock_guard guard(lock_);
    invariant(guess(lane.stream()) == &lane, "an open lane is found by its stream");
  });
  const std::lock_guard guard(lock_);
  invariant(by_stream_.size() + closed_.size() == all_.size(), "a lane is open or closed");
  invariant(commons_.used.total() <= commons_.options.limit, "the overall limit holds");
}

OutOfMemory Lanes::explain(std::size_t size, Stream stream, Refusal refusal) const {
  const StreamArenasOptions& options = commons_.options;
  const bool never = size > std::min({options.per_stream, capacity(), max_request});
  const ErrorCode code = never ? ErrorCode::too_large : ErrorCode::out_of_memory;
  std::ostringstream text;
  text << code << ": " << name() << " cannot allocate " << format_size(size) << " on " << stream
       << ". ";
  if (refusal.cause == Refusal::Cause::stream_limit) {
    text << "The limit per stream is " << format_size(options.per_stream) << ", of which "
         << format_size(refusal.left) << " are left";
  } else if (refusal.cause == Refusal::Cause::overall_limit) {
    text << "The overall limit is " << format_size(options.limit) << ", of which "
         << format_size(refusal.left) << " are left";
  } else {
    text << "The source could not supply it, and reports " << format_size(refusal.left)
         << " left; the streams hold " << format_size(commons_.reserved.total());
  }
  return {code, text.str()};
}

}  // namespace tenure::scratch
