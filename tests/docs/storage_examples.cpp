// The suites that begin with "With" need something outside, and with_*.py runs them.
#include <cstdlib>
#include <filesystem>

#include "docs/context.hpp"

namespace {

tenure::Storage holding(const std::string& source, const std::string& bytes) {
  tenure::Storage storage = tenure::open_source(source)->allocate(bytes.size());
  set_contents(storage, bytes);
  tenure::synchronize(storage.place());
  return storage;
}

TEST(Tiers, PutsLooksUpAndLeases) {
  std::filesystem::remove_all("scratch");
  const TestStream stream;
  const std::vector<tenure::Key> keys{1, 2, 3};
  const tenure::Storage first = holding("cuda:0", std::string(2 * tenure::MiB, 'a'));
  const tenure::Storage second = holding("cuda:0", std::string(2 * tenure::MiB, 'b'));
  char attended = 0;
  const auto attend = [&](tenure::Address address, tenure::Stream on) {
    attended = last_byte(on_device(address, 2 * tenure::MiB), on);
  };
#include "tiers/the-block-store.cpp"
  EXPECT_EQ(stored, 2U);
  EXPECT_EQ(attended, 'a');
  store->flush();
  EXPECT_EQ(store->stats().back().blocks, 2U);
}

TEST(EngineCalls, SaveAndLoadARequest) {
  const TestStream stream;
  const std::vector<tenure::Key> keys{1, 2, 3};
  constexpr std::size_t page = 65536;
  std::string bytes(64 * page, '-');
  bytes.replace(12 * page, page, page, 'a');
  const std::vector<tenure::View> kv_tensors{holding("cuda:0", bytes), holding("cuda:0", bytes)};
  std::string attended;
  const auto attend = [&](std::size_t layer, tenure::Stream on) {
    attended += last_byte(kv_tensors[layer].subview(40 * page, page).region(), on);
  };
  const auto recompute = [](const std::vector<std::size_t>& lost) { EXPECT_TRUE(lost.empty()); };
#include "engine-calls/saving-and-loading-an-engines-blocks.cpp"
  EXPECT_EQ(attended, "aa");
}

TEST(WithS3, PutsGetsAndCopies) {
  const char* const given = std::getenv("TENURE_TEST_ENDPOINT");
  ASSERT_NE(given, nullptr) << "with_s3.py starts the server";
  const std::string endpoint = given;
  const tenure::Storage device_storage = holding("cuda:0", "0123456789");
  const tenure::Storage host_view = holding("host", "???");
  const tenure::Storage disk = holding("disk(dir=.)", "??????????");
  const std::size_t offset = 4;
#include "s3/s3.cpp"
  EXPECT_EQ(contents(host_view), "456");
  EXPECT_EQ(contents(disk), "0123456789");
}

void run_peer(const std::string& metadata, const std::string& descriptor) {
  const tenure::Storage buffer = holding("host", "?????");
#include "remote/memory-in-other-processes-2.cpp"
  EXPECT_EQ(contents(buffer), "block");
}

TEST(WithUcx, HandsABlockOver) {
  const tenure::Arena arena(tenure::host_source(), tenure::MiB);
  const tenure::ArenaBuffer block = arena.allocate(5);
  set_contents(block, "block");
  const auto send = run_peer;
#include "remote/memory-in-other-processes.cpp"
  EXPECT_EQ(agent.next_notification(std::chrono::minutes(2)),
            (tenure::Notification{"decode", "request 7"}));
}

}  // namespace
