#include "trace/reading.hpp"

namespace tenure::test {
namespace {

using testing::_;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::Not;

trace::Trace read_sample(const std::string& name) {
  return trace::read_trace(TENURE_SOURCE_DIR "/tests/trace/samples/" + name);
}

TEST(Snapshot, HasTheOriginTimeAndAddressOfEachBlock) {
  const trace::Trace trace = read_sample("snapshot.json");
  EXPECT_EQ(event_text(trace), "+0 +1 -1 +2 +3 -2");
  EXPECT_THAT(trace.addresses, ElementsAre(10000, 11024, 11024, 20000));
  EXPECT_THAT(trace.times, ElementsAre(0, 0, 0, 10, 40, 50));
  EXPECT_EQ(stack_text(trace, trace.origin_of(0)), "model.py:3:build");
  EXPECT_EQ(stack_text(trace, trace.origin_of(1)), "") << "the line that freed it is not to blame";
  EXPECT_EQ(stack_text(trace, trace.origin_of(2)), "model.py:9:forward < train.py:6:step");
  EXPECT_EQ(trace.texts[trace.origin_of(2).tag], "forward");
  EXPECT_THAT(trace.markers, ElementsAre(FieldsAre(3, _, true), FieldsAre(4, _, false)));
  EXPECT_THAT(trace.steps, ElementsAre(4));
}

TEST(Snapshot, SaysWhatTheRecordedAllocatorDid) {
  const trace::Trace trace = read_sample("snapshot.json");
  ASSERT_THAT(trace.refusals, ElementsAre(FieldsAre(4, 4096, Stream{7}, _, 100, 4512)));
  EXPECT_EQ(stack_text(trace, trace.refusals[0].origin), "train.py:8:step");
  EXPECT_THAT(trace.delayed_frees, ElementsAre(FieldsAre(4, 2), FieldsAre(6, 3)));
  EXPECT_THAT(trace.recorded_reserved,
              ElementsAre(FieldsAre(0, 2512), FieldsAre(3, 4512), FieldsAre(6, 3512)));
  EXPECT_THAT(
      trace.segment_changes,
      ElementsAre(FieldsAre(0, 10000, 2000, _, false), FieldsAre(0, 20000, 512, Stream{7}, false),
                  FieldsAre(3, 12000, 2000, _, false), FieldsAre(6, 13000, 1000, _, true)));
  ASSERT_EQ(trace.segments.size(), 2U);
  EXPECT_THAT(trace.segments[0].blocks,
              ElementsAre(FieldsAre(10000, 1024, 1000, trace::Segment::Block::State::live, 1),
                          FieldsAre(11024, 1976, 0, trace::Segment::Block::State::free, 0)));
  EXPECT_THAT(*trace.settings,
              FieldsAre("max_split_size_mb:32", true, 32 * MiB, 0, testing::IsEmpty()));
  EXPECT_THAT(trace,
              testing::AllOf(has_caveat("512 B is in the private pools"),
                             has_caveat("50 B was allocated before"), Not(has_caveat("disagree"))));
}

TEST(Snapshot, TakesAStackFromAFreeIfFreesRepeatThoseOfAllocations) {
  const trace::Trace trace = read(R"({"segments": [], "device_traces": [[
      {"action": "free_completed", "addr": 1, "size": 5, "frames": [{"name": "early"}]},
      {"action": "alloc", "addr": 2, "size": 5, "frames": [{"name": "late"}]},
      {"action": "free_completed", "addr": 2, "size": 5, "frames": [{"name": "late"}]}]]})");
  EXPECT_EQ(stack_text(trace, trace.origin_of(0)), ":0:early");
  EXPECT_EQ(trace.stacks.size(), 3U);
}

TEST(Snapshot, SaysWhatItCannotTell) {
  const trace::Trace state = read(R"([{"address": 1, "total_size": 1024, "segment_type": "small",
      "blocks": [{"size": 1024, "requested_size": 512, "state": "active_allocated"}]}])");
  EXPECT_FALSE(state.has_history());
  EXPECT_THAT(state, testing::AllOf(has_caveat("only the state"), has_caveat("no stacks")));
  EXPECT_EQ(state.device_kind, trace::DeviceKind::npu);  // which pads its requests
  const std::string events = R"("device_traces": [[{"action": "alloc", "addr": 1, "size": 5}]]})";
  EXPECT_THAT(read(R"({"segments": [], )" + events), has_caveat("1 of the blocks are never freed"));
  EXPECT_THAT(read("{" + events), has_caveat("final segments are missing"));
}

TEST(Profile, HasStacksStepsAndWhatWasLiveBefore) {
  const trace::Trace trace = read_sample("profile.json");
  EXPECT_EQ(event_text(trace), "+0 +1 +2 +3 -1");
  EXPECT_THAT(trace.sizes, ElementsAre(700, 300, 500, 200));
  EXPECT_THAT(trace.addresses, ElementsAre(0, 900, 100, 300));
  EXPECT_EQ(trace.live_at_start, 2U);
  EXPECT_EQ(stack_text(trace, trace.origin_of(2)), ":0:aten::mm < my (old)/a.py:7:step");
  EXPECT_EQ(stack_text(trace, trace.origin_of(3)), "") << "it is on another thread";
  EXPECT_THAT(trace.steps, ElementsAre(2, 3));
  EXPECT_THAT(trace.refusals, ElementsAre(FieldsAre(5, 8000, _, _, std::nullopt, 4000)));
  EXPECT_THAT(trace.recorded_reserved, ElementsAre(FieldsAre(0, 2000), FieldsAre(3, 4000)));
  EXPECT_EQ(trace.device_name, "A GPU");
  EXPECT_EQ(trace.device_capacity, 9000U);
  EXPECT_THAT(trace, testing::AllOf(has_caveat("700 B was allocated before"),
                                    Not(has_caveat("does not follow"))));
}

// A memory event on device 0. `more` is for the rest of its arguments.
std::string change(int time, int thread, int bytes, const std::string& more = "") {
  return R"({"name": "[memory]", "ts": )" + std::to_string(time) + R"(, "tid": )" +
         std::to_string(thread) + R"(, "args": {"Device Type": 1, "Bytes": )" +
         std::to_string(bytes) + more + "}},";
}

std::string with_total(int address, int total) {
  return R"(, "Addr": )" + std::to_string(address) + R"(, "Total Allocated": )" +
         std::to_string(total);
}

TEST(Profile, WithoutAddressesPairsFreesBySize) {
  const trace::Trace trace = read(
      R"([{"ph": "X", "cat": "Operator", "name": "aten::add", "ts": 1, "dur": 1, "tid": "1",
           "args": {"Call stack": "a.py(3): f;<built-in method x>;b.py(4): g;"}},)" +
      change(1, 1, 8) + change(3, 1, 8) + change(4, 1, -16) + change(5, 1, -8) + "{}]");
  EXPECT_EQ(event_text(trace), "+0 +1 +2 -0 -2");
  EXPECT_EQ(trace.peak_live_bytes, 32U);
  EXPECT_EQ(stack_text(trace, trace.origin_of(1)), ":0:aten::add < a.py:3:f < b.py:4:g");
  EXPECT_THAT(trace, testing::AllOf(has_caveat("no addresses"), has_caveat("no totals")));
}

TEST(Profile, OrdersThreadsByTheTotalsWhereTheirTimesMislead) {
  const trace::Trace trace =
      read("[" + change(1, 1, 8, with_total(1, 8)) + change(2, 2, 16, with_total(1, 16)) +
           change(2, 1, -8, with_total(1, 0)) + "{}]");
  EXPECT_EQ(event_text(trace), "+0 -0 +1");
  EXPECT_THAT(trace, Not(has_caveat("does not follow")));
}

TEST(Profile, FollowsTheTotalsWhereEventsAreMissing) {
  const trace::Trace trace =
      read("[" + change(1, 1, 8, with_total(1, 8)) + change(2, 1, 16, with_total(2, 124)) +
           change(3, 1, 32, with_total(3, 56)) + "{}]");
  EXPECT_EQ(event_text(trace), "+0 +1 +2 -1 +3");
  EXPECT_EQ(trace.peak_live_bytes, 124U);
  EXPECT_THAT(trace, has_caveat("At 2 of its events"));
}

TEST(Profile, MendsTheStringsThatTheProfilerFailsToEscape) {
  const trace::Trace trace = read(
      "[{\"ph\": \"X\", \"cat\": \"python_function\", \"ts\": 0, \"dur\": 9, \"tid\": 1, \"name\": "
      "\"C:\\users\\a\\\\\\\"\x01\xff\xc3\xa9\\ud800\\ud83d\\ude00.py(2): f\"}," +
      change(1, 1, 8) + "{}]");
  EXPECT_EQ(stack_text(trace, trace.origin_of(0)),
            "C:/users/a\\\"??\xc3\xa9/ud800\xf0\x9f\x98\x80.py:2:f");
}

TEST(Profile, MendsBareQuotesInANameWhereverAReadEnds) {
  const std::string call =
      R"({"ph": "X", "cat": "python_function", "name": "{"a": "b", "c": ""}(2): f", "pid": 0,)"
      R"( "tid": 1, "ts": 0, "dur": 9, "args": {"Process Group Description": , "rate": -inf}},)";
  for (std::size_t before = 0; before <= call.size(); ++before) {
    const trace::Trace trace =
        read("[{}," + std::string(64 * KiB - 4 - before, ' ') + call + change(1, 1, 8) + "{}]");
    ASSERT_EQ(stack_text(trace, trace.origin_of(0)), "{'a': 'b', 'c': ''}:2:f") << before;
  }
  EXPECT_THROW(read(R"([{"name": "a"b"}, )" + call + change(1, 1, 8) + "{}]"), Error);
}

TEST(RmmLog, HasStreamsTimesAndFailures) {
  const trace::Trace trace = read_sample("rmm.csv");
  EXPECT_EQ(event_text(trace), "+0 +1 -0 +2 -1");
  EXPECT_THAT(trace.sizes, ElementsAre(300, 1000, 50));
  EXPECT_EQ(trace.live_at_start, 1U);
  EXPECT_EQ(trace.events[3].stream, Stream{16});
  EXPECT_EQ(trace.events[4].stream, Stream{16});
  EXPECT_THAT(trace.times, ElementsAre(0, 0, 3, 10, 25));
  EXPECT_THAT(trace.refusals, ElementsAre(FieldsAre(4, unlimited, _, _, _, _)));
  EXPECT_THAT(trace, Not(has_caveat("of its rows")));
}

TEST(RmmLog, ReadsTheClockOfEarlyVersionsAndAFreeWithNoSize) {
  const trace::Trace trace = read(
      "Time,Action,Pointer,Size,Stream\n10:00:00:999990,allocate,0x1,5,0\n"
      "10:00:01:000010,free,0x1,0,0\n10:00:01:000020,free,0x2,0,0\n");
  EXPECT_EQ(event_text(trace), "+0 -0");
  EXPECT_THAT(trace.times, ElementsAre(0, 20));
}

TEST(RmmLog, SaysWhenRowsAreMissingOrCut) {
  const trace::Trace trace = read(
      "Action,Pointer,Size,Stream\nallocate,0x1,5,0\nallocate,0x1,7,0\nfree,0x1,7,0\nfree,0x1,7,"
      "0\nallocate,0x2,10");
  EXPECT_EQ(event_text(trace), "+0 -0 +1 -1");
  EXPECT_FALSE(trace.finished);
  EXPECT_THAT(trace, testing::AllOf(has_caveat("2 of its rows"), has_caveat("cut short")));
}

}  // namespace
}  // namespace tenure::test
