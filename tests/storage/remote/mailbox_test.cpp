// UCX's own mailboxes, stepped by hand so that they end at a chosen moment.
#include "os/module.hpp"
#include "storage/remote/agents.hpp"
#include "storage/remote/kept_signals.hpp"
#include "storage/remote/ucx_module.hpp"

namespace tenure::test {
namespace {

namespace ucx = remote::ucx;

class UcxMailbox : public testing::Test {
 protected:
  void SetUp() override {
    NEEDS_UCX();
    const remote::KeptSignals kept;
    std::string reason;
    const void* const module = try_load_module("libtenure_ucx.so", TENURE_UCX_SYMBOL, reason);
    ASSERT_NE(module, nullptr) << reason;
    network = static_cast<const ucx::Module*>(module)->open("");
  }

  // Both sides end, the sender first, that many rounds into the copies.
  void interrupt(std::size_t chunks, std::size_t size, int rounds) {
    const std::string from = pattern(size, 1);
    std::string to(size, 0);
    auto receiver = network->make_mailbox();
    auto sender = network->make_mailbox();
    sender->connect(receiver->address());
    receiver->connect(sender->address());
    for (std::size_t id = 0; id < chunks; ++id) {
      sender->offer({.id = id}, std::as_bytes(std::span(from)));
    }
    std::vector<ucx::Event> events;
    const auto deadline = std::chrono::steady_clock::now() + long_enough;
    for (std::size_t accepted = 0; accepted < chunks;) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      sender->progress(events);
      receiver->progress(events);
      for (const ucx::Event& event : events) {
        ASSERT_NE(event.what, ucx::Event::What::broken) << event.text;
        if (event.what == ucx::Event::What::offer) {
          receiver->accept(event, std::as_writable_bytes(std::span(to)));
          ++accepted;
        }
      }
    }
    for (int round = 0; round < rounds; ++round) {
      receiver->progress(events);
    }
    sender.reset();
    receiver.reset();
    const std::size_t copied = std::ranges::mismatch(to, from).in1 - to.begin();
    EXPECT_EQ(to.find_first_not_of('\0', copied), std::string::npos);
  }

  std::unique_ptr<ucx::Network> network;
};

// UCX aborts the process if a worker is destroyed with anything left in its queue of copies.
TEST_F(UcxMailbox, EndsAtAnyPointOfACopy) {
  for (const std::size_t chunks : {1, 2}) {
    for (int rounds = 0; rounds < 12; ++rounds) {
      interrupt(chunks, 2 * MiB, rounds);
    }
  }
}

TEST_F(UcxMailbox, EndsWithALongQueueOfCopies) {
  interrupt(48, 2 * MiB, 0);
}

}  // namespace
}  // namespace tenure::test
