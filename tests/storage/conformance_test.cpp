// What every kind of storage must do.
#include <set>
#include <thread>

#include "support/errors.hpp"
#include "support/kinds.hpp"
#include "support/loopback_agent.hpp"
#include "support/names.hpp"

namespace tenure::test {
namespace {

class AnyKind : public testing::TestWithParam<std::string> {
 protected:
  bool writable() const { return !source->place().read_only(); }

  KindUnderTest kind{GetParam(), 8 * MiB};
  std::shared_ptr<Source>& source = kind.source;
};

INSTANTIATE_TEST_SUITE_P(Kinds, AnyKind, testing::ValuesIn(all_kinds), name_of);

TEST_P(AnyKind, KnowsItsPlaceAddressAndSize) {
  for (const std::size_t size : {0UL, 1UL, 4097UL, 3 * MiB}) {
    const Storage storage = source->allocate(size);
    EXPECT_EQ(storage.size(), size);
    EXPECT_EQ(storage.place(), source->place());
    EXPECT_EQ(Place::parse(to_string(storage.place())), storage.place());
    EXPECT_FALSE(storage.place().remote());
    EXPECT_EQ(storage.address() % 256, 0U);
    EXPECT_EQ(contents(storage).size(), size);
    if (!storage.place().host_accessible()) {
      EXPECT_THAT([&] { storage.host_pointer(); }, fails_with(ErrorCode::not_accessible));
    }
  }
  EXPECT_EQ(source->meter().used(), 0U);
}

TEST_P(AnyKind, KeepsToItsCapacity) {
  if (!writable()) {
    EXPECT_THAT([&] { source->allocate(9 * MiB); }, fails_with(ErrorCode::out_of_bounds));
    return;
  }
  Storage storage = source->allocate(5 * MiB);
  EXPECT_EQ(source->available(), 3 * MiB);
  EXPECT_THAT([&] { source->allocate(5 * MiB); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "5.00 MiB of its 8.00 MiB"));
  EXPECT_THAT([&] { source->allocate(unlimited); }, fails_with<OutOfMemory>(ErrorCode::too_large));
  storage = {};
  EXPECT_TRUE(source->try_allocate(8 * MiB));
}

TEST_P(AnyKind, FillsExactlyTheRangeAskedFor) {
  const TestStream stream(source->place());
  const Storage storage = source->allocate(10'000);
  if (writable()) {
    fill(storage, 'a', stream);
    fill(storage.view(4095, 4098), 'b', stream);
  } else {
    EXPECT_THAT([&] { fill(storage, 0); }, fails_with(ErrorCode::read_only));
  }
  EXPECT_THAT([&] { fill(storage.view(9999, 2), 'c'); }, fails_with(ErrorCode::out_of_bounds));
  EXPECT_THAT([&] { fill(storage.view(2, unlimited), 'c'); }, fails_with(ErrorCode::out_of_bounds));
  EXPECT_EQ(
      contents(storage, stream),
      kind.reads_as(std::string(4095, 'a') + std::string(4098, 'b') + std::string(1807, 'a')));
}

TEST_P(AnyKind, HasViewsThatNestAndOutliveItAndItsSource) {
  Storage storage = source->allocate(1000);
  if (writable()) {
    set_contents(storage, pattern(1000, 1));
  }
  const std::string expected = kind.reads_as(pattern(1000, 1)).substr(110, 20);
  const View inner = storage.view(100, 50).subview(10, 20);
  EXPECT_THAT([&] { inner.subview(1, 20); }, fails_with(ErrorCode::out_of_bounds));
  storage = {};
  source.reset();
  EXPECT_EQ(contents(inner), expected);
}

TEST_P(AnyKind, GivesDescriptorsOnceRegistered) {
  LoopbackAgent agent;
  Storage storage = source->allocate(8192);
  EXPECT_THAT([&] { storage.descriptor(); }, fails_with(ErrorCode::not_registered));
  storage.register_with(agent);
  const Descriptor part = storage.view(4096, 100).descriptor();
  EXPECT_EQ(part.agent, "loopback");
  const Kind made = storage.place().kind;
  const std::set on_device{Kind::cuda, Kind::unified, Kind::sim, Kind::null_device};
  const MemoryType otherwise = made == Kind::disk ? MemoryType::file : MemoryType::dram;
  EXPECT_EQ(part.memory_type, on_device.contains(made) ? MemoryType::vram : otherwise);
  EXPECT_EQ(part.address, (GetParam() == "disk" ? 0 : storage.address()) + 4096);
  EXPECT_EQ(part.size, 100U);
  storage = {};
  EXPECT_EQ(agent.registered(), 0U);
}

TEST_P(AnyKind, IsSafeToShareBetweenThreads) {
  const Storage storage = source->allocate(3000);
  const auto work = [&](std::size_t number) {
    const TestStream stream(storage.place());
    for (int round = 0; round < 20; ++round) {
      const Storage other = source->allocate(100);
      storage.add_registration(std::to_string(number * 100 + round),
                               [](const Region&) { return std::make_unique<Registration>(); });
      if (writable()) {
        fill(storage.view(number * 1000, 1000), static_cast<std::uint8_t>('a' + number), stream);
      }
    }
    synchronize(storage.place(), stream);
  };
  { const std::array threads{std::jthread(work, 0), std::jthread(work, 1), std::jthread(work, 2)}; }
  EXPECT_EQ(contents(storage), kind.reads_as(std::string(1000, 'a') + std::string(1000, 'b') +
                                             std::string(1000, 'c')));
  EXPECT_TRUE(storage.has_registration("219"));
}

// One test for each target, with every source in turn.
TEST_P(AnyKind, TakesACopyFromEveryKind) {
  constexpr std::size_t size = MiB + 4099;
  const std::string bytes = pattern(size, 7);
  for (const std::string& name : all_kinds) {
    SCOPED_TRACE("from " + name);
    const KindUnderTest other(name, 2 * MiB);
    const TestStream stream;
    const Storage from = other.source->allocate(size);
    const Storage to = source->allocate(size + 10);
    if (!writable()) {
      EXPECT_THAT([&] { copy(to.view(3, size), from); }, fails_with(ErrorCode::read_only));
      continue;
    }
    if (!from.place().read_only()) {
      set_contents(from, bytes, stream);
    }
    EXPECT_THAT([&] { copy(to, from); }, fails_with(ErrorCode::invalid_argument, "cannot copy"));
    fill(to, '.', stream);
    copy(to.view(3, size), from, stream);
    EXPECT_TRUE(contents(to, stream) == kind.reads_as("..." + other.reads_as(bytes) + "......."));
  }
}

TEST_P(AnyKind, CopiesOverlappingRangesInBothDirections) {
  constexpr std::size_t size = 17 * MiB;  // more than is staged at a time
  const KindUnderTest roomy(GetParam(), 20 * MiB);
  const Storage storage = roomy.source->allocate(size + 100);
  std::string model = pattern(storage.size());
  if (writable()) {
    set_contents(storage, model);
    for (const auto& [to, from] : {std::pair(100UL, 0UL), std::pair(7UL, 50UL)}) {
      copy(storage.view(to, size), storage.view(from, size));
      model.replace(to, size, model.substr(from, size));
    }
  }
  EXPECT_TRUE(contents(storage) == roomy.reads_as(model));
}

}  // namespace
}  // namespace tenure::test
