#include <cstring>

#include <gmock/gmock.h>

#include "tenure/pool.h"
#include "tenure/size.hpp"

namespace tenure::test {
namespace {

class CPool : public testing::Test {
 protected:
  ~CPool() override { tenure_close(pool); }

  std::size_t stat(const char* name) const { return tenure_stat(pool, name); }

  tenure_allocator* pool = tenure_open("pool(shm, limit=16MiB)");
  void* stream = this;
};

TEST_F(CPool, PausesByTagAndReportsAsJson) {
  EXPECT_STREQ(tenure_set_tag("kv"), "");
  auto* text = static_cast<char*>(tenure_allocate(pool, 4 * MiB, nullptr));
  EXPECT_STREQ(tenure_set_tag(nullptr), "kv");
  std::memcpy(text, "kept", 5);
  EXPECT_EQ(tenure_mark_used(pool, text, stream), TENURE_OK);
  EXPECT_EQ(tenure_mark_used(pool, text + 256, stream), TENURE_NOT_FOUND);
  ASSERT_EQ(tenure_pause(pool, "kv", 1), TENURE_OK);
  EXPECT_EQ(stat("reserved_bytes"), 0U);

  std::string json(tenure_stats_json(pool, nullptr, 0), '?');
  EXPECT_EQ(tenure_stats_json(pool, json.data(), json.size() + 1), json.size());
  EXPECT_THAT(json, testing::EndsWith(R"("live_bytes": 0, "paused_bytes": 4194304}]})"));
  tenure_stats_json(pool, json.data(), 4);
  EXPECT_STREQ(json.c_str(), "{\"a");

  ASSERT_EQ(tenure_resume(pool, "kv"), TENURE_OK);
  EXPECT_STREQ(text, "kept");
  tenure_backing backing{};
  EXPECT_EQ(tenure_backing_of(pool, text + 1, &backing, sizeof(tenure_backing)), TENURE_OK);
  EXPECT_EQ(std::tuple(backing.kind, backing.allocations, backing.address, backing.size),
            std::tuple(TENURE_BACKING_PAGES, 2U, text, 4 * MiB));
  EXPECT_EQ(tenure_size_of(pool, text), 4 * MiB);
  EXPECT_EQ(tenure_free(pool, text, nullptr), TENURE_OK);
  EXPECT_EQ(tenure_size_of(pool, text), 0U);
}

TEST_F(CPool, ReservesFreezesAndCallsBack) {
  EXPECT_EQ(tenure_reserve(pool, 32 * MiB), TENURE_TOO_LARGE);
  EXPECT_EQ(tenure_reserve(pool, 8 * MiB), TENURE_OK);
  EXPECT_EQ(tenure_freeze(pool), TENURE_OK);
  EXPECT_EQ(tenure_allocate(pool, 20 * MiB, nullptr), nullptr);
  const auto make_room = [](void* context, std::size_t size) {
    auto* same = static_cast<tenure_allocator*>(context);
    return tenure_thaw(same) == TENURE_OK && tenure_set_limit(same, size) == TENURE_OK ? 1 : 0;
  };
  EXPECT_EQ(tenure_on_pressure(pool, make_room, pool), TENURE_OK);
  EXPECT_EQ(tenure_free(pool, tenure_allocate(pool, 20 * MiB, nullptr), nullptr), TENURE_OK);
  EXPECT_EQ(stat("peak_live_bytes"), 20 * MiB);
  EXPECT_EQ(tenure_on_pressure(pool, nullptr, nullptr), TENURE_OK);
  EXPECT_EQ(tenure_allocate(pool, 22 * MiB, nullptr), nullptr);
  EXPECT_EQ(tenure_reset_peaks(pool), TENURE_OK);
  EXPECT_EQ(stat("peak_live_bytes"), 0U);
}

TEST_F(CPool, KeepsMemoryForGraphsAndGrowingBuffers) {
  tenure_graph_memory* memory = tenure_graph_memory_open(pool);
  EXPECT_EQ(tenure_capture_end(memory), TENURE_INVALID_ARGUMENT);
  for (const bool keep : {false, true}) {
    ASSERT_EQ(tenure_capture_begin(memory), TENURE_OK);
    EXPECT_EQ(tenure_capture_begin(memory), TENURE_INVALID_ARGUMENT);
    EXPECT_EQ(tenure_capture_add_stream(memory, stream), TENURE_OK);
    EXPECT_EQ(tenure_free(pool, tenure_allocate(pool, 4 * MiB, stream), stream), TENURE_OK);
    EXPECT_EQ(keep ? tenure_capture_end(memory) : tenure_capture_abort(memory), TENURE_OK);
    EXPECT_EQ(stat("graph_bytes"), keep ? 4 * MiB : 0);
  }
  tenure_growing_buffer* buffer = tenure_growing_buffer_open(pool, GiB);
  EXPECT_EQ(tenure_growing_buffer_resize(buffer, 16 * MiB, nullptr), TENURE_OUT_OF_MEMORY);
  EXPECT_EQ(tenure_graph_memory_release(memory, stream), TENURE_OK);
  ASSERT_EQ(tenure_growing_buffer_resize(buffer, 16 * MiB, nullptr), TENURE_OK);
  tenure_close(std::exchange(pool, nullptr));
  std::memset(tenure_growing_buffer_pointer(buffer), 1, 16 * MiB);
  tenure_growing_buffer_close(buffer);
  tenure_graph_memory_close(memory);
}

TEST(COtherAllocators, ServePointersButAreNoPools) {
  for (const char* spec :
       {"arena(host, size=8m)", "cache(host)", "persistent(host)", "streams(host)"}) {
    tenure_allocator* other = tenure_open(spec);
    void* pointer = tenure_allocate(other, 1000, nullptr);
    EXPECT_EQ(tenure_size_of(other, pointer), 1000U) << spec;
    EXPECT_EQ(tenure_free(other, pointer, nullptr), TENURE_OK);
    EXPECT_EQ(tenure_free(other, pointer, nullptr), TENURE_NOT_FOUND);
    EXPECT_EQ(tenure_freeze(other), TENURE_INVALID_CONFIGURATION);
    EXPECT_EQ(tenure_graph_memory_open(other), nullptr);
    tenure_close(other);
  }
  EXPECT_EQ(tenure_pause(nullptr, "kv", 0), TENURE_INVALID_ARGUMENT);
}

TEST_F(CPool, FillsInTheStructOfANewerProgram) {
  struct {
    tenure_backing known{};
    std::size_t added = 7;
  } newer;
  void* const block = tenure_allocate(pool, 2 * MiB, nullptr);
  EXPECT_EQ(tenure_backing_of(pool, block, &newer.known, sizeof(void*)), TENURE_INVALID_ARGUMENT);
  EXPECT_STREQ(tenure_last_error(), "8 is not the size of a tenure_backing");
  EXPECT_EQ(tenure_backing_of(pool, block, &newer.known, sizeof newer), TENURE_OK);
  EXPECT_EQ(newer.known.address, block);
  EXPECT_EQ(newer.added, 0U);
}

}  // namespace
}  // namespace tenure::test
