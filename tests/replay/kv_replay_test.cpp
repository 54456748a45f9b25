#include "replay/kv_replay.hpp"

#include <gmock/gmock.h>

#include "report/kv_report.hpp"
#include "tenure/copy.hpp"
#include "tenure/cuda.hpp"
#include "tenure/host.hpp"

namespace tenure::test {
namespace {

void expect_damage_in_memory_to_show(const Storage& memory) {
  BlockStore store({memory_tier(Layout::contiguous(memory, {.parts = 1, .part_size = 101}))},
                   {.block_size = 101});
  const trace::Requests requests{.ids = {7, 8, 7, 8}, .ends = {2, 4}};
  replay::KvResult result = replay::replay_requests(requests, store);
  EXPECT_EQ(result.hits, 2);
  EXPECT_EQ(result.wrong, 0);

  copy(memory.view(100, 1), memory.view(201, 1));  // the last byte of each
  result = replay::replay_requests(requests, store);
  EXPECT_EQ(result.wrong, 2);
  EXPECT_THAT(report::to_text(result), testing::HasSubstr("WRONG BYTES in 2 hits"));
}

TEST(KvReplay, NoticesAHitWithOneWrongByte) {
  expect_damage_in_memory_to_show(host_source()->allocate(303));
}

TEST(KvReplay, NoticesOneOnADeviceToo) {
  expect_damage_in_memory_to_show(cuda_source()->allocate(303));
}

}  // namespace
}  // namespace tenure::test
