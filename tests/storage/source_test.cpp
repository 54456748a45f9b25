// What every source must do, and then what is special to each.
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>
#include <fstream>

#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/names.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

char* bytes_at(Address address) {
  return reinterpret_cast<char*>(address);
}

class AnySource : public testing::TestWithParam<std::string> {
 protected:
  std::shared_ptr<Source> source = open_source(GetParam() + "(capacity=64MiB)");
};

INSTANTIATE_TEST_SUITE_P(Sources, AnySource, testing::Values("host", "shm", "sim"), name_of);

TEST_P(AnySource, GivesAlignedStoragesOfTheSizeAskedFor) {
  for (const std::size_t size : {0UL, 1UL, 4097UL, 3 * MiB}) {
    const Storage storage = source->allocate(size);
    EXPECT_EQ(storage.size(), size);
    EXPECT_EQ(storage.place(), Place::parse(GetParam()));
    EXPECT_EQ(storage.address() % 4096, 0U);
    if (!storage.place().host_accessible()) {
      EXPECT_THAT([&] { storage.host_pointer(); }, fails_with(ErrorCode::not_accessible));
    } else if (size != 0) {
      const std::string_view bytes(static_cast<char*>(storage.host_pointer()), size);
      EXPECT_EQ(bytes.find_first_not_of('\0'), bytes.npos);
      std::memset(storage.host_pointer(), 1, size);
    }
  }
  EXPECT_EQ(source->meter().used(), 0U);
}

TEST_P(AnySource, KeepsToItsCapacity) {
  Storage storage = source->allocate(40 * MiB);
  EXPECT_EQ(source->available(), 24 * MiB);
  EXPECT_THAT([&] { source->allocate(40 * MiB); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "40.00 MiB of its 64.00 MiB"));
  EXPECT_THAT([&] { source->allocate(unlimited); }, fails_with<OutOfMemory>(ErrorCode::too_large));
  storage = {};
  EXPECT_TRUE(source->try_allocate(64 * MiB));
}

TEST_P(AnySource, ChargesOnlyForCommittedPages) {
  std::unique_ptr<VirtualMemory> memory = source->try_reserve(100);
  EXPECT_EQ(memory->base() % source->traits().page_size, 0U);
  EXPECT_TRUE(memory->try_commit({10, 30}));
  EXPECT_FALSE(memory->try_commit({50, 3}));
  memory->decommit({20, 10});
  EXPECT_EQ(source->meter().used(), 40 * MiB);
  memory.reset();
  EXPECT_EQ(source->meter().used(), 0U);
  EXPECT_FALSE(source->try_reserve(unlimited));
}

TEST_P(AnySource, IsOutlivedByItsStorages) {
  const Storage storage = source->allocate(4096);
  source.reset();
  EXPECT_EQ(storage.size(), 4096U);
}

TEST(HostSources, GiveDecommittedPagesBackToTheKernel) {
  for (const auto& source : {host_source(), shm_source()}) {
    const std::unique_ptr<VirtualMemory> memory = source->try_reserve(2);
    ASSERT_TRUE(memory->try_commit({0, 2}));
    std::memset(bytes_at(memory->base()), 7, 4 * MiB);
    memory->decommit({1, 1});
    std::vector<unsigned char> resident(2 * MiB / 4096);
    ASSERT_EQ(::mincore(bytes_at(memory->base() + 2 * MiB), 2 * MiB, resident.data()), 0);
    EXPECT_THAT(resident, testing::Each(0));
    EXPECT_EQ(*bytes_at(memory->base() + 2 * MiB - 1), 7);
  }
}

TEST(HostSource, AsksForHugePages) {
  if (!std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled")) {
    GTEST_SKIP() << "this kernel has no transparent huge pages";
  }
  const Storage storage = host_source()->allocate(4 * MiB);
  EXPECT_EQ(storage.address() % (2 * MiB), 0U);
  std::ifstream maps("/proc/self/smaps");
  std::ostringstream start;
  start << std::hex << storage.address() << '-';
  std::string line;
  while (std::getline(maps, line) && !line.starts_with(start.str())) {
  }
  while (std::getline(maps, line) && !line.starts_with("VmFlags:")) {
  }
  EXPECT_THAT(line, testing::HasSubstr(" hg"));
}

TEST(ShmSource, ShowsTheSameBytesThroughAView) {
  const std::unique_ptr<VirtualMemory> memory = shm_source()->try_reserve(4);
  ASSERT_TRUE(memory->try_commit({0, 4}));
  const std::vector<PageRun> runs{{3, 1}, {0, 2}};
  const Address view = memory->try_map_view(runs).value();
  std::memcpy(bytes_at(view + 2 * MiB - 1), "ab", 2);
  EXPECT_EQ(*bytes_at(memory->base() + 8 * MiB - 1), 'a');
  EXPECT_EQ(*bytes_at(memory->base()), 'b');
  memory->unmap_view(view, 3);
}

TEST(ShmSource, SurvivesALimitOnFileSize) {
  EXPECT_TRUE(holds_in_child([] {
    const rlimit limit{64 * MiB, 64 * MiB};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    Pool pool(shm_source());
    return !shm_source()->try_allocate(65 * MiB) && pool.try_allocate(8 * MiB);
  }));
}

TEST(SimSource, CountsCallsAsCudaWould) {
  const std::shared_ptr<Source> source = sim_source();
  const Meter& meter = source->meter();
  const std::unique_ptr<VirtualMemory> memory = source->try_reserve(8);
  ASSERT_TRUE(memory->try_commit({0, 3}));
  EXPECT_EQ(meter.driver_calls(), 1U + 3 + 3 + 1);  // reserve, creates, maps, grant
  EXPECT_EQ(meter.driver_time(), std::chrono::microseconds(2 + 3 * (29 + 2 + 38)));
  const std::vector<PageRun> runs{{2, 1}, {0, 1}};
  memory->unmap_view(memory->try_map_view(runs).value(), 2);
  EXPECT_EQ(meter.driver_calls(), 8U + (1 + 2 + 1) + (2 + 1));
  memory->decommit({0, 3});
  EXPECT_EQ(meter.driver_calls(), 15U + 3 + 3);
}

}  // namespace
}  // namespace tenure::test
