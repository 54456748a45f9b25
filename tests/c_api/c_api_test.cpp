#include <cstring>
#include <thread>

#include <gmock/gmock.h>

#include "support/random.hpp"
#include "tenure/size.hpp"
#include "tenure/tenure.h"

namespace tenure::test {
namespace {

using testing::HasSubstr;

class CApi : public testing::Test {
 protected:
  ~CApi() override { tenure_close(pool); }

  tenure_allocator* pool = tenure_open("pool(shm, limit=256MiB)");
};

TEST_F(CApi, AllocatesCountsAndTrims) {
  void* pointer = tenure_allocate(pool, 1000, nullptr);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(pointer) % 256, 0U);
  EXPECT_EQ(tenure_stat(pool, "live_bytes"), 1000);
  EXPECT_EQ(tenure_stat(pool, "reserved_bytes"), 2 << 20);
  EXPECT_EQ(tenure_free(pool, pointer, nullptr), TENURE_OK);
  EXPECT_EQ(tenure_trim(pool, 0), 2 * MiB);
  EXPECT_EQ(tenure_stat(pool, "peak_live_bytes"), 1000);
  EXPECT_EQ(tenure_stat(pool, "peak_reserved_bytes"), 2 << 20);
  EXPECT_GT(tenure_stat(pool, "driver_calls"), 0);
  EXPECT_EQ(tenure_allocate(pool, 0, nullptr), nullptr);
  EXPECT_EQ(tenure_free(pool, nullptr, nullptr), TENURE_OK);
}

TEST_F(CApi, ReportsDoubleAndForeignFreesAndChangesNothing) {
  auto* live = static_cast<char*>(tenure_allocate(pool, 4096, nullptr));
  void* freed = tenure_allocate(pool, 4096, nullptr);
  ASSERT_EQ(tenure_free(pool, freed, nullptr), TENURE_OK);
  for (void* wrong : std::initializer_list<void*>{freed, live + 256, &pool}) {
    EXPECT_EQ(tenure_free(pool, wrong, nullptr), TENURE_NOT_FOUND);
    EXPECT_THAT(tenure_last_error(), HasSubstr("is not a live block of pool(shm)"));
    EXPECT_EQ(tenure_stat(pool, "live_bytes"), 4096);
  }
  EXPECT_EQ(tenure_stat(pool, "invalid_frees"), 3);
}

TEST_F(CApi, LeavesEachReasonWithItsThread) {
  EXPECT_EQ(tenure_allocate(pool, GiB, nullptr), nullptr);
  std::jthread([] {
    EXPECT_STREQ(tenure_last_error(), "");
    EXPECT_EQ(tenure_open("pol"), nullptr);
    EXPECT_THAT(tenure_last_error(), HasSubstr("did you mean 'pool'?"));
  }).join();
  EXPECT_EQ(tenure_last_status(), TENURE_TOO_LARGE);
  EXPECT_THAT(tenure_last_error(), HasSubstr("1.00 GiB. Its limit is 256.00 MiB"));
  EXPECT_EQ(tenure_stat(pool, "live"), -1);
  EXPECT_THAT(tenure_last_error(), HasSubstr("unknown statistic 'live'"));
}

TEST_F(CApi, RegistersAndRetiresStreams) {
  EXPECT_EQ(tenure_stream_register(pool, this), TENURE_OK);
  EXPECT_EQ(tenure_stream_register(pool, this), TENURE_ALREADY_REGISTERED);
  EXPECT_EQ(tenure_stream_retire(pool, this), TENURE_OK);
  EXPECT_EQ(tenure_stream_retire(pool, this), TENURE_NOT_REGISTERED);
}

TEST_F(CApi, RefusesNullArguments) {
  EXPECT_EQ(tenure_open(nullptr), nullptr);
  EXPECT_EQ(tenure_allocate(nullptr, 1, nullptr), nullptr);
  EXPECT_EQ(tenure_free(nullptr, this, nullptr), TENURE_INVALID_ARGUMENT);
  EXPECT_EQ(tenure_stream_register(nullptr, nullptr), TENURE_INVALID_ARGUMENT);
  EXPECT_EQ(tenure_trim(nullptr, 0), 0U);
  EXPECT_EQ(tenure_stat(pool, nullptr), -1);
  tenure_close(nullptr);
}

TEST_F(CApi, FindsEveryPointerUnderThreads) {
  const auto work = [&](int number) {
    Random random(number);
    std::vector<char*> live;
    for (int step = 0; step < 20'000 || !live.empty(); ++step) {
      if (step >= 20'000 || live.size() > random.below(4000)) {
        char* pointer = random.remove_one(live);
        ASSERT_EQ(*pointer, number);
        ASSERT_EQ(tenure_free(pool, pointer, nullptr), TENURE_OK);
      } else {
        live.push_back(
            static_cast<char*>(tenure_allocate(pool, random.log_uniform(1, 20'000), nullptr)));
        *live.back() = static_cast<char>(number);
      }
    }
  };
  { const std::array threads{std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)}; }
  EXPECT_EQ(tenure_stat(pool, "live_bytes"), 0);
}

}  // namespace
}  // namespace tenure::test
