// Stream arenas: the common interface, and beside it their own, whose limits hold exactly.
#include "base/arithmetic.hpp"
#include "fuzz/sequence.hpp"
#include "fuzz/target.hpp"
#include "support/graphs.hpp"

namespace tenure::test {
namespace {

class StreamsSequence final : public Sequence {
 public:
  explicit StreamsSequence(std::string_view input)
      : Sequence(input),
        options_{.per_stream = choose.one_of({unlimited, 20 * unit}),
                 .limit = choose.one_of({unlimited, 32 * unit}),
                 .alignment = choose.one_of<std::size_t>({256, 1, 8192}),
                 .first_chunk = choose.one_of<std::size_t>({MiB, 1, 5000})},
        arenas_(source, options_) {
    allocator = stream_arenas_allocator(source, options_);
    alignment = options_.alignment;
  }

 private:
  struct Lane {
    TestStream stream;
    std::vector<Region> regions{};
    std::size_t used = 0;
  };

  void step_of_policy() override {
    Lane& lane = lanes_[choose.below(lanes_.size())];
    const std::size_t choice = choose.below(8);
    if (!arenas_.has_stream(lane.stream)) {
      arenas_.register_stream(lane.stream);
    } else if (choice == 0) {
      undisturbed([&] { arenas_.trim(choose.below(16) * unit); });
    } else if (choice <= 2) {
      forget(lane);
      undisturbed([&] {
        choice == 1 ? arenas_.reset(lane.stream) : arenas_.unregister_stream(lane.stream);
      });
    } else {
      bump(lane);
    }
  }

  void bump(Lane& lane) {
    const std::size_t size = any_size();
    const bool zeroed = choose.one_in(2);
    const bool allowed = size <= options_.per_stream - lane.used &&
                         size <= options_.limit - lanes_[0].used - lanes_[1].used;
    std::optional<Region> region;
    const bool sure =
        undisturbed([&] { region = arenas_.try_allocate(size, lane.stream, {.zeroed = zeroed}); });
    if (!region) {
      // A chunk holds the rounded size, after whatever padding aligns its start.
      const std::size_t chunk = align_up(size, alignment) + alignment;
      EXPECT_TRUE(!sure || !allowed || !source->try_allocate(chunk));
      return;
    }
    EXPECT_TRUE(allowed);
    EXPECT_EQ(region->address % alignment, 0U);
    EXPECT_TRUE(addresses.add(region->address, size)) << "two blocks overlap";
    if (zeroed && choose.one_in(2)) {
      EXPECT_EQ(last_byte(*region, lane.stream), 0);
    }
    fill(place.host_accessible() ? region->subregion(size - 1, 1) : *region, 1, lane.stream);
    lane.regions.push_back(*region);
    lane.used += size;
  }

  void forget(Lane& lane) {
    for (const Region& region : std::exchange(lane.regions, {})) {
      addresses.remove(region.address);
    }
    lane.used = 0;
  }

  void compare() const override {
    arenas_.check();
    for (const Lane& lane : lanes_) {
      EXPECT_EQ(arenas_.used(lane.stream), lane.used);
    }
    EXPECT_EQ(arenas_.total(), lanes_[0].used + lanes_[1].used);
    EXPECT_LE(allocator->stats().live_bytes, options_.limit);
  }

  StreamArenasOptions options_;
  std::array<Lane, 2> lanes_{Lane{TestStream(place)}, Lane{TestStream(place)}};
  StreamArenas arenas_;
};

const FuzzTarget streams_target("streams", run_sequence<StreamsSequence>);

}  // namespace
}  // namespace tenure::test
