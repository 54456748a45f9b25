// The stream arenas behind the common interface. Each lane keeps its blocks on a stack, and a free
// reclaims whatever is dead at the top of it.
//
// No caller resets or unregisters a stream here, so memory that an idle stream holds goes back to
// the source when the others need it.
#include <atomic>
#include <utility>

#include "allocators/streams/lanes.hpp"
#include "base/text.hpp"
#include "core/named_stats.hpp"

namespace tenure {

using namespace scratch;

namespace {

// From the top, a token is a serial number, a position in the lane's stack, and the lane's number.
constexpr int depth_bits = 24;
constexpr std::uint64_t max_depth = std::uint64_t{1} << depth_bits;
constexpr std::uint64_t max_number = std::uint64_t{1} << Lanes::number_bits;

class StreamsAllocator final : public Allocator {
 public:
  StreamsAllocator(std::shared_ptr<Source> source, const StreamArenasOptions& options)
      : lanes_(std::move(source), options), commons_(lanes_.commons()) {}

  Block try_allocate(std::size_t size, Stream stream) override {
    if (size == 0) {
      return {};
    }
    lanes_.refuse_if_inherited();
    Pressure below;
    Block block;
    do {
      block = try_once(size, stream, below);
    } while (!block && below.relieve());
    if (!block) {
      failed_allocations_.fetch_add(1, std::memory_order_relaxed);
      last_refused_.store(stream, std::memory_order_relaxed);
    }
    return block;
  }

  bool free(Block block, Stream stream) noexcept override {
    if (block == Block{}) {
      return true;
    }
    const Held held = lanes_.hold_number(block.token % max_number);
    const std::size_t depth = block.token / max_number % max_depth;
    if (!held || depth >= held.mutex()->entries().size() ||
        held.mutex()->entries()[depth].block != block) {
      invalid_frees_.fetch_add(1, std::memory_order_relaxed);
      return false;
    }
    Lane& lane = *held.mutex();
    std::vector<Lane::Entry>& entries = lane.entries();
    entries[depth].block = {};
    live_.subtract(entries[depth].size);
    commons_.poison.apply(block.address, entries[depth].size);
    lane.note_free(stream);
    if (depth + 1 == entries.size()) {
      Lane::Mark mark;
      for (; !entries.empty() && !entries.back().block; entries.pop_back()) {
        mark = entries.back().before;
      }
      lane.rewind(mark);
    }
    return true;
  }

  std::size_t trim(std::size_t keep) override {
    const std::size_t released = trim_lanes(keep);
    if (keep == 0) {
      commons_.source->flush();
    }
    return released;
  }

  void register_stream(Stream stream) override {
    const Held held = hold_or_open(stream);
    if (held.mutex()->promised()) {
      throw Error(ErrorCode::already_registered,
                  "stream " + to_hex(stream.handle) + " is already registered");
    }
    held.mutex()->set_promised(true);
  }

  void retire_stream(Stream stream) override {
    const Held held = lanes_.hold(stream);
    if (!held || !held.mutex()->promised()) {
      throw Error(ErrorCode::not_registered,
                  "stream " + to_hex(stream.handle) + " is not registered");
    }
    held.mutex()->set_promised(false);
    if (held.mutex()->entries().empty()) {
      lanes_.close(*held.mutex());
    }
  }

  Place place() const noexcept override { return commons_.place; }
  std::string name() const override { return lanes_.name(); }
  std::size_t largest_request() const noexcept override {
    return std::min(capacity(), commons_.options.per_stream);
  }
  std::size_t capacity() const noexcept override { return lanes_.capacity(); }
  Stats stats() const override { return lanes_.stats(live_); }
  void check() const override { lanes_.check(); }

  std::vector<NamedStat> named_stats() const override {
    return name_common_stats(stats(), {{"unreclaimed_bytes", commons_.used.total()},
                                       {"streams", lanes_.streams().size()},
                                       {"failed_allocations", failed_allocations_.load()},
                                       {"invalid_frees", invalid_frees_.load()}});
  }

  // The interface does not say on which stream, so this takes the last that was refused.
  OutOfMemory out_of_memory(std::size_t size) const override {
    const Stream stream = last_refused_.load(std::memory_order_relaxed);
    const Held held = lanes_.hold(stream);
    Refusal refusal = commons_.check_limits(held ? held.mutex()->used() : 0, size);
    if (!refusal) {
      refusal = {Refusal::Cause::source, commons_.source->available()};
    }
    return lanes_.explain(size, stream, refusal);
  }

 private:
  Block try_once(std::size_t size, Stream stream, Pressure& below) {
    Held held = hold_or_open(stream);
    if (would_overreserve(*held.mutex(), size)) {
      held.unlock();
      trim_lanes(commons_.options.limit - size);
      held = hold_or_open(stream);
    }
    Block block = try_push(*held.mutex(), size, below);
    if (!block && !held.mutex()->check_limits(size) && size <= could_be_supplied()) {
      held.unlock();
      trim_lanes(0);
      held = hold_or_open(stream);
      block = try_push(*held.mutex(), size, below);
    }
    return block;
  }

  std::size_t trim_lanes(std::size_t keep) {
    std::size_t released = 0;
    lanes_.visit([&](Lane& lane) {
      released += lane.trim(keep);
      if (lane.reserved() == 0 && !lane.promised()) {
        lanes_.close(lane);
      }
    });
    return released;
  }

  Held hold_or_open(Stream stream) {
    for (;;) {
      if (Held held = lanes_.hold(stream)) {
        return held;
      }
      lanes_.try_open(stream);
    }
  }

  bool would_overreserve(const Lane& lane, std::size_t size) const noexcept {
    return lane.must_grow(size) && !lane.check_limits(size) &&
           commons_.reserved.total() > commons_.options.limit - size;
  }

  // At most, if all unused memory went back; 0 if there is none.
  std::size_t could_be_supplied() const {
    const std::size_t unused =
        saturating_subtract(commons_.reserved.total(), commons_.used.total());
    return unused == 0 ? 0 : saturating_add(commons_.source->available(), unused);
  }

  Block try_push(Lane& lane, std::size_t size, Pressure& below) {
    std::vector<Lane::Entry>& entries = lane.entries();
    const std::uint64_t depth = entries.size();
    if (depth == max_depth) {
      throw Error(ErrorCode::operation_failed,
                  name() + " has " + std::to_string(depth) + " unreclaimed blocks on stream " +
                      to_hex(lane.stream().handle) + ", and can count no more");
    }
    entries.push_back({lane.mark(), {}, size});
    Undo undo([&] { entries.pop_back(); });
    const Lane::Outcome outcome = lane.take(size, below);
    if (outcome.refusal) {
      return {};
    }
    undo.dismiss();
    live_.add(size);
    const std::uint64_t token = (lane.next_serial() * max_depth + depth) * max_number;
    return entries.back().block = {outcome.address, token + lane.number()};
  }

  Lanes lanes_;
  Commons& commons_;
  Tally live_;
  std::atomic<Stream> last_refused_{};
  std::atomic<std::uint64_t> failed_allocations_{0};
  std::atomic<std::uint64_t> invalid_frees_{0};
};

}  // namespace

std::shared_ptr<Allocator> stream_arenas_allocator(std::shared_ptr<Source> source,
                                                   StreamArenasOptions options) {
  return std::make_shared<StreamsAllocator>(std::move(source), options);
}

}  // namespace tenure
