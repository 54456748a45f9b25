// Orders of events that real processes reach only by chance.
#include "storage/remote/agents.hpp"
#include "storage/remote/scripted_network.hpp"
#include "storage/remote/ucx_lending.hpp"
#include "storage/remote/ucx_service.hpp"

namespace tenure::test {
namespace {

namespace ucx = remote::ucx;

class AgentService : public testing::Test {
 protected:
  void SetUp() override {
    const auto address = reinterpret_cast<Address>(memory.data());
    const std::uint64_t generation = self.grants.add({{}, address, memory.size()}, 0);
    service.emplace(self, network, true, ucx::Card{}, 1);
    network.say({.type = ucx::write, .id = 7, .generation = generation, .size = 2, .length = 2});
    service->step();
    ASSERT_EQ(network.sent.back().type, ucx::ready);
    network.offer(7, 2);
  }

  std::string left_behind() {
    network.say({.type = ucx::bye});
    service->step();
    EXPECT_TRUE(service->over());
    service.reset();
    return memory;
  }

  std::string memory = "abcd";
  remote::Self self{"owner", {}};
  ScriptedNetwork network;
  std::optional<ucx::Service> service;
};

TEST_F(AgentService, TakesNoBytesFromACallerThatHasLeft) {
  EXPECT_EQ(left_behind(), "abcd");
}

TEST_F(AgentService, WipesBytesThatItMayHaveTakenAfterTheCallerLeft) {
  service->step();
  network.finish_moving();
  EXPECT_EQ(left_behind(), std::string("\0\0cd", 4));
  EXPECT_EQ(network.sent.back().type, ucx::ready);
}

TEST_F(AgentService, KeepsBytesThatItTookBeforeTheCallerLeft) {
  service->step();
  network.finish_moving();
  service->step();
  EXPECT_EQ(left_behind(), "xxcd");
  EXPECT_EQ(network.sent.back().type, ucx::done);
}

class AgentLending : public testing::Test {
 protected:
  AgentLending() {
    windows.add(1, storage.region());
    auto plain = std::make_unique<ScriptedNetwork>();
    script = plain.get();
    network = ucx::with_lending(std::move(plain), windows);
    mailbox = network->make_mailbox();
  }

  const Storage storage = shm_source()->allocate(64 * KiB);
  const std::span<std::byte> bytes{static_cast<std::byte*>(storage.host_pointer()), 64 * KiB};
  remote::SharedWindows windows;
  ScriptedNetwork* script = nullptr;
  std::unique_ptr<ucx::Network> network;
  std::unique_ptr<ucx::Mailbox> mailbox;
  std::vector<ucx::Event> events;
};

TEST_F(AgentLending, LeavesTheBytesToUcxOnceThePeerDeclines) {
  mailbox->offer({.id = 1}, bytes);
  EXPECT_EQ(script->sent.at(0).type, ucx::lend);
  script->say({.type = ucx::declined, .id = 1});
  mailbox->progress(events);
  mailbox->offer({.id = 2}, bytes);
  EXPECT_EQ(script->moving.size(), 2U);
  EXPECT_EQ(script->sent.size(), 1U);
}

TEST_F(AgentLending, DeclinesAnotherFileAndARangePastTheEnd) {
  const remote::Window good = windows.find(bytes)->window;
  remote::Window other = good;
  ++other.inode;
  remote::Window longer = good;
  longer.size += GiB;
  for (const auto& [window, offset] : {std::pair(other, 0U), {longer, 0U}, {good, 1U}}) {
    script->say({.type = ucx::lend, .offset = offset, .length = good.size}, window.serialize());
    mailbox->progress(events);
    EXPECT_TRUE(events.empty());
    EXPECT_EQ(std::exchange(script->sent, {}).at(0).type, ucx::declined);
  }
}

}  // namespace
}  // namespace tenure::test
