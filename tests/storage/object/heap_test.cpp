// The caller's heap fails at each allocation of the client in turn, also inside libcurl's
// callbacks.
#include "storage/object/fixture.hpp"
#include "support/heap_fault.hpp"

namespace tenure::test {
namespace {

using S3Heap = WithFaultyS3;

TEST_F(S3Heap, MayFailAtEveryAllocation) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "the sanitizer owns operator new; the release build runs this";
  }
  const std::string bytes = pattern(1000);
  std::optional<Bucket> bucket;
  const auto use = [&] {
    bucket ? void() : void(bucket.emplace(options));
    bucket->put("k", region_of(bytes));
    EXPECT_TRUE(fetch(*bucket, "k", bytes.size()) == bytes);
    EXPECT_EQ(bucket->size_of("k"), bytes.size());
    EXPECT_EQ(bucket->list().size(), 1U);
    bucket->remove("k");
  };
  std::size_t calls = 0;
  for (bool fired = true; fired && !HasFailure(); ++calls) {
    bucket.reset();
    try {
      const HeapFault fault(calls);
      use();
      fired = HeapFault::fired();
    } catch (const std::bad_alloc&) {
    }
    use();
    EXPECT_TRUE(server.objects().empty()) << calls;
  }
  EXPECT_GT(calls, 50U);
}

}  // namespace
}  // namespace tenure::test
