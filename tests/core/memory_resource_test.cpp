#include "tenure/memory_resource.hpp"

#include <cstring>
#include <map>
#include <thread>

#include "support/cuda.hpp"
#include "support/errors.hpp"
#include "support/random.hpp"

namespace tenure::test {
namespace {

class PmrResource : public testing::TestWithParam<const char*> {
 protected:
  void TearDown() override {
    EXPECT_EQ(resource.allocator().stats().live_bytes, 0U);
    resource.allocator().check();
  }

  MemoryResource resource{open_allocator(GetParam())};
};

INSTANTIATE_TEST_SUITE_P(Specs, PmrResource,
                         testing::Values("pool(host)", "pool(pinned)", "cache(host)",
                                         "arena(host, size=256MiB)", "streams(host)",
                                         "persistent(host, alignment=8)"));

TEST_P(PmrResource, HoldsContainers) {
  std::pmr::map<int, std::pmr::string> names(&resource);
  for (int key = 0; key < 100; ++key) {
    names[key].assign(key * 10, static_cast<char>('a' + key % 26));
  }
  EXPECT_EQ(std::string(names.at(28)), std::string(280, 'c'));
  EXPECT_GT(resource.allocator().stats().live_bytes, 49'500U);
}

TEST_P(PmrResource, GivesEveryAlignmentToManyThreads) {
  const auto work = [&](char mark) {
    Random random(mark);
    std::vector<std::tuple<char*, std::size_t, std::size_t>> live;
    for (std::size_t alignment = 1; alignment <= MiB; alignment *= 2) {
      for (const std::size_t size : {std::size_t{0}, std::size_t{1} + random.below(5000)}) {
        auto* const bytes = static_cast<char*>(resource.allocate(size, alignment));
        EXPECT_EQ(reinterpret_cast<Address>(bytes) % alignment, 0U);
        std::memset(bytes, mark, size);
        live.emplace_back(bytes, size, alignment);
      }
    }
    for (const auto& [bytes, size, alignment] : live) {
      EXPECT_EQ(std::string(bytes, size), std::string(size, mark));
      resource.deallocate(bytes, size, alignment);
    }
  };
  std::thread other(work, 'a');
  work('b');
  other.join();
}

TEST(PmrResourceErrors, RefusesMemoryThatTheHostCannotAddress) {
  EXPECT_THAT([] { MemoryResource(open_allocator("pool(cuda:0)")); },
              fails_with(ErrorCode::not_accessible, "cuda:0"));
  EXPECT_THAT([] { MemoryResource(nullptr); }, fails_with(ErrorCode::invalid_argument));
}

TEST(PmrResourceErrors, ThrowsBadAllocAndGoesOn) {
  MemoryResource resource(open_allocator("pool(host, limit=4MiB)"));
  EXPECT_THROW(std::pmr::vector<char>(5 * MiB, &resource), std::bad_alloc);
  const std::pmr::vector<char> fits(3 * MiB, &resource);
  EXPECT_EQ(resource.allocator().stats().live_bytes, 3 * MiB);
}

TEST(AlignedBlocks, PadsOnlyWhatTheAllocatorDoesNotAlign) {
  AlignedAllocator blocks(open_allocator("pool(sim)"));  // whose bytes cannot be touched
  void* const first = blocks.allocate(100, 256);
  void* const padded = blocks.allocate(100, 64 * MiB);
  void* const last = blocks.allocate(100, 256);
  EXPECT_EQ(reinterpret_cast<Address>(padded) % (64 * MiB), 0U);
  EXPECT_TRUE(blocks.free(padded));
  EXPECT_FALSE(blocks.free(padded));
  EXPECT_EQ(blocks.allocator().stats().live_bytes, 200U);
  EXPECT_TRUE(blocks.free(first) && blocks.free(last) && blocks.free(nullptr));
}

TEST(AlignedBlocks, RefusesBadRequests) {
  AlignedAllocator blocks(open_allocator("pool(sim)"));
  EXPECT_THAT([&] { (void)blocks.allocate(8, 24); }, fails_with(ErrorCode::invalid_argument, "24"));
  EXPECT_EQ(blocks.allocate(0, 4096), nullptr);
  for (const std::size_t size : {std::size_t{8}, unlimited - 8}) {
    EXPECT_THROW((void)blocks.allocate(size, std::size_t{1} << 62), OutOfMemory);
  }
  EXPECT_EQ(blocks.allocator().stats().live_bytes, 0U);
}

}  // namespace
}  // namespace tenure::test
