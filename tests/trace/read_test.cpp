#include "trace/read.hpp"

#include <fstream>

#include "support/errors.hpp"
#include "support/random.hpp"
#include "trace/peak.hpp"
#include "trace/reading.hpp"

namespace tenure::test {
namespace {

using testing::ElementsAre;
using trace::Event;

constexpr const char* sample_path = TENURE_SOURCE_DIR "/tests/trace/samples/version-1.trace";
constexpr const char* recorded_sample_path =
    TENURE_SOURCE_DIR "/tests/trace/samples/version-1-recorded.trace";

std::string contents_of(const char* path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string replaced(const std::string& text, char from, const std::string& to) {
  std::string result;
  for (const char c : text) {
    result += c == from ? to : std::string(1, c);
  }
  return result;
}

TEST(TextTrace, ReadsTheSampleOfVersion1) {
  const trace::Trace trace = trace::read_trace(sample_path);
  const auto allocate = Event::Action::allocate;
  const auto free = Event::Action::free;
  EXPECT_THAT(trace.events,
              ElementsAre(Event{allocate, 0, {}}, Event{allocate, 1, {0x55aa}}, Event{free, 0, {}},
                          Event{allocate, 2, {}}, Event{free, 1, {0x55aa}}, Event{free, 2, {7}},
                          Event{allocate, 3, {}}));
  EXPECT_THAT(trace.sizes, ElementsAre(4096, 1048577, 256, 10));
  EXPECT_EQ(trace.peak_live_bytes, 4096U + 1048577);
  EXPECT_THAT(trace.other_devices, ElementsAre(1));
  EXPECT_THAT(trace::read_trace(sample_path, 1).sizes, ElementsAre(512));
}

TEST(TextTrace, ReadsTheSampleOfARecording) {
  using testing::FieldsAre;
  const trace::Trace trace = trace::read_trace(recorded_sample_path);
  EXPECT_THAT(trace.sizes, ElementsAre(4096, 1000, 500, 10));
  EXPECT_EQ(trace.events.at(3), (Event{Event::Action::use, 1, {}}));
  EXPECT_EQ(trace.refused_requests, 1U);
  EXPECT_EQ(trace.largest_refused_bytes, GiB);
  EXPECT_FALSE(trace.finished);
  EXPECT_EQ(stack_text(trace, trace.origin_of(0)), "my models/train.py:12:");
  EXPECT_THAT(shares_of_peak(trace, &trace::Origin::tag),
              ElementsAre(FieldsAre("weights", 1, 4096), FieldsAre("kv cache #1", 1, 1000),
                          FieldsAre("", 1, 500)));
  EXPECT_THAT(shares_of_peak(trace, &trace::Origin::site),
              ElementsAre(FieldsAre("my models/train.py:12", 1, 4096),
                          FieldsAre("written by hand.c:5", 1, 1000), FieldsAre("", 1, 500)));
  const trace::Trace other = trace::read_trace(recorded_sample_path, 1);
  EXPECT_THAT(shares_of_peak(other, &trace::Origin::tag), ElementsAre(FieldsAre("100%", 1, 100)));
  EXPECT_TRUE(shares_of_peak(other, &trace::Origin::site).empty());
}

TEST(TextTrace, KnowsTheRoomThatARefusedRequestHad) {
  const trace::Trace trace = read(
      "tenure-trace 1\nalloc 1 5\nrefused 90 reserved=30 limit=100 stream=2\nrefused 7\nend\n");
  EXPECT_THAT(trace.refusals, ElementsAre(testing::FieldsAre(1, 90, Stream{2}, testing::_, 70, 30),
                                          testing::FieldsAre(1, 7, Stream{}, testing::_,
                                                             std::nullopt, std::nullopt)));
}

TEST(TextTrace, ReadsTheSameHoweverItWasSaved) {
  const std::string plain = contents_of(sample_path);
  std::string upper;
  std::string little = "\xff\xfe";
  std::string big = "\xfe\xff";
  for (const char c : replaced(plain, '\n', "\r\n")) {
    upper += static_cast<char>(std::toupper(c));
    little += {c, '\0'};
    big += {'\0', c};
  }
  for (const std::string& variant :
       {upper, little, big, "\xef\xbb\xbf" + plain, replaced(plain, '\n', "\r"),
        replaced(plain, ' ', "\t "), "# a title\n\n" + replaced(plain, '\n', " \n\n "),
        plain.substr(0, plain.size() - 1)}) {
    EXPECT_EQ(read(variant).events, read(plain).events);
  }
}

TEST(TextTrace, NamesTheLineOfEachMistake) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"alloc 1 -5", "line 2: the size '-5' is not a whole number"},
      {"alloc 1 1,024", "the size '1,024' is not"},
      {"alloc 1 18446744073709551616", "is not a whole number"},
      {"alloc 1 18446744073709551615", "more than 64 PiB"},
      {"alloc 1", "the size is missing"},
      {"alloc 1 5 7", "unknown field '7'"},
      {"alloc 1 5 device=99999999999", "is above"},
      {"alloc 1 5\nalloc 1 5", "line 3: block 1 is allocated again"},
      {"alloc 1 5\nfree 1\nfree 1", "line 4: block 1 is freed, but is not live"},
      {"use 1 stream=2", "line 2: block 1 is used, but is not live"},
      {"alloc 1 5\nuse 1", "line 3: the stream is missing"},
      {"alloc 1 5 site=3", "site 3 is unknown"},
      {"site 3 a\nsite 3 b", "line 3: site 3 is given twice"},
      {"site 3", "the text of the site is missing"},
      {"alloc 1 5 tag=kv cache", "a space in a tag is written %20"},
      {"alloc 1 5\nfree 1 tag=a", "unknown field 'tag=a'"},
      {"unfinished", "line 3: there is more after 'unfinished'"},
      {"aloc 1 5", "did you mean 'alloc'?"},
      {"end\nalloc 1 5", "line 3: there is more after 'end'"},
      {std::string(70'000, 'x'), "line 2: it is longer than"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT([&] { read("tenure-trace 1\n" + row.first + "\nend\n"); },
                fails_with(ErrorCode::invalid_argument, row.second));
  }
  EXPECT_THAT([] { read("tenure-trace 2\nend\n"); },
              fails_with(ErrorCode::invalid_argument, "version 2"));
}

TEST(TextTrace, IsNeverTakenForWholeWhenCutShort) {
  for (const std::string& plain : {contents_of(sample_path), contents_of(recorded_sample_path)}) {
    for (std::size_t size = 0; size < plain.size() - 1; ++size) {
      EXPECT_THAT([&] { read(plain.substr(0, size)); },
                  fails_with(ErrorCode::invalid_argument, size > 15 ? "cut short" : ""));
    }
  }
}

// Written by Python's pickle module; tests/cli has the tests of what snapshots mean.
TEST(Snapshot, GivesATraceOrAnErrorWhateverBytesAreChanged) {
  const std::string whole = contents_of(TENURE_SOURCE_DIR "/tests/trace/samples/snapshot.pickle");
  EXPECT_THAT(read(whole).sizes, ElementsAre(100, 3000, 5000));
  for (std::size_t size = 1; size < whole.size(); ++size) {
    EXPECT_THAT([&] { read(whole.substr(0, size)); },
                fails_with(ErrorCode::invalid_argument, "cut short"));
  }
  Random random(1);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = whole;
    bytes[random.below(bytes.size())] =
        random.one_in(2) ? whole[random.below(whole.size())] : static_cast<char>(random.below(256));
    try {
      read(bytes);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace tenure::test
