// The caller's heap fails at each allocation of an agent in turn.
#include "storage/remote/agents.hpp"
#include "support/heap_fault.hpp"

namespace tenure::test {
namespace {

using AgentHeap = TwoAgents;
INSTANTIATE_TEST_SUITE_P(Over, AgentHeap, testing::Values("shm"), transport_name);

TEST_P(AgentHeap, MayFailAtEveryAllocation) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "the sanitizer owns operator new; the release build runs this";
  }
  const std::string bytes = pattern(1000, 1);
  const auto use = [&] {
    EXPECT_TRUE(peer->add_peer(owner->metadata()) == "owner");
    const Storage far = offered(std::string(bytes.size(), '.'));
    peer->write(far.descriptor(), holding(bytes), {.notification = "written"}).wait();
    EXPECT_TRUE(owner->next_notification(long_enough));
    EXPECT_TRUE(contents(peer->open(far.descriptor())) == bytes);
  };
  std::size_t calls = 0;
  std::size_t closures = 0;
  for (bool fired = true; fired && !HasFailure(); ++calls) {
    try {
      const HeapFault fault(calls);
      use();
      fired = HeapFault::fired();
    } catch (const std::bad_alloc&) {
    }
    if (owner->closed()) {  // its last resort, if it cannot take freed memory away from its peers
      ++closures;
      SetUp();
    }
    use();
  }
  EXPECT_LT(closures, calls / 4);
  EXPECT_GT(calls, 20U);
}

}  // namespace
}  // namespace tenure::test
