// What is recorded is what is read and replayed.
#include <array>
#include <atomic>
#include <thread>

#include "record/fixture.hpp"
#include "replay/player.hpp"
#include "replay/torch_model.hpp"
#include "support/names.hpp"
#include "support/random.hpp"
#include "tenure/record.h"

namespace tenure::test {
namespace {

using testing::ElementsAre;
using trace::Event;
using Action = Event::Action;

// Each parameter lacks its closing parenthesis.
class AnyRecorded : public Recordings, public testing::WithParamInterface<std::string> {
 protected:
  std::string plain() const { return GetParam() + ")"; }
  std::string keyed() const { return GetParam() + ", record='" + path + "')"; }

  static void work(Allocator& allocator) {
    const Block first = allocator.allocate(1000);
    const TagScope tag("kv cache");
    const Block second = allocator.allocate(3 * MiB + 1, {7});
    allocator.mark_used(second, {});
    EXPECT_FALSE(allocator.allocate(0));
    EXPECT_TRUE(allocator.free(second, {7}));
    EXPECT_FALSE(allocator.free(second, {7}));
    EXPECT_FALSE(allocator.free({first.address, first.token + 1}));
    EXPECT_FALSE(allocator.try_allocate(unlimited / 2));
    EXPECT_TRUE(allocator.free(first));
    EXPECT_TRUE(allocator.free({}));
  }

  void expect_the_work() const {
    const trace::Trace trace = read();
    EXPECT_TRUE(trace.finished);
    EXPECT_THAT(trace.events,
                ElementsAre(Event{Action::allocate, 0, {}}, Event{Action::allocate, 1, {7}},
                            Event{Action::use, 1, {}}, Event{Action::free, 1, {7}},
                            Event{Action::free, 0, {}}));
    EXPECT_THAT(trace.sizes, ElementsAre(1000, 3 * MiB + 1));
    EXPECT_EQ(trace.largest_refused_bytes, unlimited / 2);
    EXPECT_GE(trace.refusals.at(0).reserved_bytes, 1000U);
    EXPECT_EQ(trace.texts[trace.origin_of(0).tag], "");
    EXPECT_EQ(trace.texts[trace.origin_of(1).tag], "kv cache");
    EXPECT_EQ(files(), 1);

    // A recording of its replay is the same trace again.
    const auto again = record(open_allocator(GetParam() + ", record=off)"), folder + "/again");
    EXPECT_FALSE(replay::Player(trace, *again).play(again->place().has_bytes()));
    record_finish(*again);
    const trace::Trace copy = trace::read_trace(folder + "/again");
    EXPECT_EQ(copy.events, trace.events);
    EXPECT_EQ(copy.texts[copy.origin_of(1).tag], "kv cache");
    replay::TorchModel model(false, GiB);
    EXPECT_FALSE(replay::Player(trace, model).play(false));
  }
};

INSTANTIATE_TEST_SUITE_P(Policies, AnyRecorded,
                         testing::Values("pool(sim", "pool(host", "arena(host, size=16m",
                                         "cache(null(capacity=1g)", "persistent(host",
                                         "streams(sim", "cache(arena(pool(host), size=16m)"),
                         name_of);

TEST_P(AnyRecorded, ThroughCpp) {
  const auto inner = open_allocator(plain());
  EXPECT_EQ(&inner->policy(), inner.get());
  EXPECT_EQ(record_path(*inner), "");
  const auto allocator = record(inner, path);
  work(*allocator);
  EXPECT_EQ(&allocator->policy(), inner.get());
  EXPECT_EQ(stats_json(*allocator), stats_json(*inner));
  EXPECT_EQ(allocator->largest_request(), inner->largest_request());
  record_finish(*allocator);
  churn(*allocator, 5);
  record_finish(*allocator);
  EXPECT_EQ(record_path(*allocator), path);
  expect_the_work();
}

TEST_P(AnyRecorded, ThroughASpec) {
  work(*open_allocator(keyed()));
  expect_the_work();
}

TEST_P(AnyRecorded, ThroughTheEnvironment) {
  ::setenv("TENURE_RECORD", path.c_str(), 1);
  work(*open_allocator(plain()));
  expect_the_work();
}

TEST_P(AnyRecorded, ThroughC) {
  void* const stream = reinterpret_cast<void*>(7);
  tenure_allocator* allocator = tenure_open(keyed().c_str());
  void* first = tenure_allocate(allocator, 1000, nullptr);
  tenure_set_tag("kv cache");
  void* second = tenure_allocate(allocator, 3 * MiB + 1, stream);
  tenure_set_tag(nullptr);
  EXPECT_EQ(tenure_mark_used(allocator, second, nullptr), TENURE_OK);
  EXPECT_EQ(tenure_free(allocator, second, stream), TENURE_OK);
  EXPECT_EQ(tenure_free(allocator, second, stream), TENURE_NOT_FOUND);
  EXPECT_EQ(tenure_allocate(allocator, unlimited / 2, nullptr), nullptr);
  EXPECT_EQ(tenure_free(allocator, first, nullptr), TENURE_OK);
  EXPECT_EQ(tenure_record_finish(allocator), TENURE_OK);
  EXPECT_EQ(tenure_record_finish(nullptr), TENURE_INVALID_ARGUMENT);
  std::array<char, 5> start{};
  EXPECT_EQ(tenure_record_path(allocator, start.data(), start.size()), path.size());
  EXPECT_EQ(start.data(), path.substr(0, 4));
  expect_the_work();
  tenure_close(allocator);
}

TEST_F(Recordings, ReplayWhenThreadsFreeOneAnothersBlocks) {
  const auto allocator = open();
  const auto pointers = by_pointer(allocator);
  std::array<std::atomic<void*>, 8> slots{};
  const auto work = [&](std::uint64_t number) {
    Random random(number);
    const TagScope tag("thread " + std::to_string(number));
    for (int step = 0; step < 3000; ++step) {
      pointers->free(slots[random.below(slots.size())].exchange(pointers->allocate(512)));
    }
  };
  { const std::array threads{std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)}; }
  record_finish(*allocator);
  const trace::Trace trace = read();
  EXPECT_EQ(trace.sizes.size(), 9000U);
  EXPECT_EQ(trace.events.size(), 18'000 - slots.size());
  EXPECT_EQ(trace.texts.size(), 4U);
}

TEST_F(Recordings, ReplayWhenCallsGoPastTheRecorder) {
  const auto allocator = record(open_allocator("arena(sim, size=4096)"), path);
  EXPECT_TRUE(allocator->free(allocator->policy().allocate(1)));
  EXPECT_TRUE(allocator->policy().free(allocator->allocate(2)));
  churn(*allocator, 3);
  record_finish(*allocator);
  EXPECT_THAT(read().sizes, ElementsAre(2, 3));
  EXPECT_EQ(read().peak_live_bytes, 3U);
}

TEST_F(Recordings, KeepAnyBytesInTagsAndSites) {
  std::string every_byte;
  for (int byte = 1; byte < 256; ++byte) {
    every_byte += static_cast<char>(byte);
  }
  const std::vector<std::string> texts{
      "a b",      "\"it's\"",  "#1", "x\nend\n", "%20%",
      "device=3", "模型.py:1", " ",  every_byte, std::string(100'000, '\xff')};
  const auto allocator = open();
  tenure_record_sites([](void*) { return current_tag().data(); }, nullptr);
  for (const std::string& text : texts) {
    const TagScope tag(text);
    churn(*allocator, 1, 2);
  }
  record_finish(*allocator);
  const trace::Trace trace = read();
  for (trace::BlockId block = 0; block < 2 * texts.size(); ++block) {
    EXPECT_EQ(trace.texts[trace.origin_of(block).tag], texts[block / 2].substr(0, 4096));
    EXPECT_EQ(trace.origin_of(block).site, trace.origin_of(block).tag);
  }
  EXPECT_THAT(text(), testing::HasSubstr("\nsite 7 模型.py:1\n"));
  EXPECT_THAT(text(), testing::Not(testing::HasSubstr("\nsite 11 ")));
}

TEST_F(Recordings, LetTheSiteCallbackAllocateOrThrow) {
  const auto allocator =
      open_allocator("cache(pool(sim, record='" + folder + "/inner'), record='" + path + "')");
  record_sites(
      [](void* context) {
        churn(*static_cast<Allocator*>(context), 1);
        return "a.py:1";
      },
      allocator.get());
  churn(*allocator, 2);
  record_sites([](void*) -> const char* { throw std::bad_alloc(); });
  churn(*allocator, 3);
  record_finish(*allocator);
  const trace::Trace trace = read();
  EXPECT_THAT(trace.sizes, ElementsAre(1, 2, 3));
  EXPECT_THAT(trace.origins, testing::SizeIs(2));
  EXPECT_EQ(trace.texts[trace.origin_of(1).site], "a.py:1");
  const trace::Trace inner = trace::read_trace(folder + "/inner");
  EXPECT_FALSE(inner.sizes.empty());
  EXPECT_TRUE(inner.origins.empty());
}

}  // namespace
}  // namespace tenure::test
