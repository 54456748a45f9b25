#include "replay/torch_model.hpp"
#include "support/random.hpp"
#include "trace/layout.hpp"
#include "trace/reading.hpp"
#include "trace/snapshot_writer.hpp"

namespace tenure::test {
namespace {

trace::Trace exported_and_read(trace::Trace trace) {
  const bool simulated = !trace::has_layout(trace);
  if (simulated) {
    replay::TorchModel model(false, unlimited);
    trace::simulate_layout(trace, model);
  }
  return read(trace::pickled_snapshot(trace, simulated));
}

void expect_same_after_export(const trace::Trace& trace) {
  const trace::Trace again = exported_and_read(trace);
  EXPECT_EQ(again.events, trace.events);
  EXPECT_EQ(again.sizes, trace.sizes);
  EXPECT_EQ(again.times, trace.times);
  EXPECT_EQ(again.steps, trace.steps);
  EXPECT_EQ(again.live_at_start, trace.live_at_start);
  EXPECT_EQ(again.delayed_frees.size(), trace.delayed_frees.size());
  for (trace::BlockId block = 0; block < trace.sizes.size(); ++block) {
    const trace::Origin was = trace.origin_of(block);
    const trace::Origin is = again.origin_of(block);
    EXPECT_EQ(stack_text(again, is), stack_text(trace, was));
    EXPECT_EQ(again.texts[is.tag], trace.texts[was.tag]);
    EXPECT_EQ(again.texts[is.site], trace.texts[was.site]);
  }
  ASSERT_EQ(again.refusals.size(), trace.refusals.size());
  for (std::size_t index = 0; index < trace.refusals.size(); ++index) {
    const trace::Refusal& was = trace.refusals[index];
    EXPECT_THAT(again.refusals[index],
                testing::FieldsAre(was.position, was.size, was.stream, testing::_,
                                   was.device_free_bytes, was.reserved_bytes));
  }
}

TEST(Export, KeepsWhatEachSampleSays) {
  for (const std::string name : {"version-1.trace", "version-1-recorded.trace", "snapshot.pickle",
                                 "snapshot.json", "profile.json", "rmm.csv"}) {
    SCOPED_TRACE(name);
    expect_same_after_export(trace::read_trace(TENURE_SOURCE_DIR "/tests/trace/samples/" + name));
  }
}

TEST(Export, KeepsEveryEventOfARandomRecording) {
  Random random(1);
  std::string text = "tenure-trace 1\n";
  std::vector<bool> live(50);
  for (int record = 0; record < 2000; ++record) {
    const std::size_t id = random.below(live.size());
    const bool uses = live[id] && random.one_in(4);
    text += (uses ? "use " : live[id] ? "free " : "alloc ") + std::to_string(id + 1);
    if (!live[id]) {
      text += " " + std::to_string(1 + random.below(4 * MiB)) + " tag=t" +
              std::to_string(random.below(400));
    }
    text += " stream=" + std::to_string(random.below(3)) + "\n";
    live[id] = uses || !live[id];
  }
  expect_same_after_export(read(text + "end\n"));
}

TEST(Export, KeepsAPendingBlockLiveInAHistoryWithNoFree) {
  const trace::Trace trace = read(R"({
    "segments": [{"address": 4096, "total_size": 2048, "blocks": [
      {"size": 1024, "requested_size": 1000, "state": "active_pending_free"},
      {"size": 1024, "requested_size": 900, "state": "active_allocated"}]}],
    "device_traces": [[{"action": "alloc", "addr": 5120, "size": 900}]]})");
  ASSERT_EQ(trace.delayed_frees.size(), 1U);
  expect_same_after_export(trace);
}

TEST(Export, KeepsABlockWhoseAddressAnEmptyOneShares) {
  for (const std::string action : {"alloc", "free_requested", "free_completed"}) {
    const trace::Trace trace = read(R"({
      "segments": [{"address": 4096, "total_size": 1024, "blocks": [
        {"size": 1024, "requested_size": 1000, "state": "active_allocated"}]}],
      "device_traces": [[{"addr": 4096, "size": 0, "action": ")" +
                                    action + R"("}]]})");
    EXPECT_THAT(trace.sizes, testing::ElementsAre(1000)) << action;
    expect_same_after_export(trace);
  }
}

TEST(Export, ReadsTheSampleOfVersion1) {
  const trace::Trace trace =
      trace::read_trace(TENURE_SOURCE_DIR "/tests/trace/samples/export-1.pickle");
  EXPECT_EQ(
      trace.events,
      trace::read_trace(TENURE_SOURCE_DIR "/tests/trace/samples/version-1-recorded.trace").events);
  EXPECT_THAT(trace, has_caveat("simulated"));
  EXPECT_EQ(trace.recorded_peak_reserved_bytes, std::nullopt);
}

}  // namespace
}  // namespace tenure::test
