#include <fstream>

#include "storage/remote/agents.hpp"
#include "storage/remote/ucx_protocol.hpp"
#include "support/child.hpp"

namespace tenure::test {
namespace {

using remote::ucx::Card;

TEST(AgentOptions, AreCheckedBeforeAnEngineStarts) {
  const std::vector<std::tuple<std::string, AgentOptions, const char*>> cases{
      {"", {}, "1 to 255 bytes"},
      {std::string("a\0b", 3), {}, "none of them zero"},
      {"a", {.shared_memory = false}, "needs an interface"},
      {"a", {.interfaces = {"all"}}, "no interface 'all'"},
      {"a", {.interfaces = {"127.0.0.1"}}, "such as lo"},
      {"a", {.interfaces = {"lo", "mlx9_9:1"}}, "no interface 'mlx9_9:1'"},
      {"a", {.timeout = std::chrono::milliseconds(0)}, "at least 1 ms"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT([&] { const TransferAgent agent(std::get<0>(row), std::get<1>(row)); },
                fails_with(ErrorCode::invalid_configuration, std::get<2>(row)));
  }
  EXPECT_EQ(parse_engine(" NIXL"), TransferEngine::nixl);
  EXPECT_THAT([] { parse_engine("uxc"); }, fails_with(ErrorCode::invalid_argument, "ucx"));
}

TEST(AgentOptions, AMissingNixlSaysWhatToInstall) {
  for (const char* path : {"/no/such/library.so", TENURE_SOURCE_DIR}) {
    const AgentOptions options{.engine = TransferEngine::nixl, .nixl_path = path};
    EXPECT_THAT([&] { const TransferAgent agent("a", options); },
                fails_with(ErrorCode::transport, "pip install nixl-cu12"));
  }
}

TEST(AgentMetadata, ReadsTheSampleOfVersion1AndRefusesAnyDamage) {
  std::ostringstream file;
  file << std::ifstream(TENURE_SOURCE_DIR "/tests/storage/remote/version-1.metadata").rdbuf();
  const std::string bytes = file.str();
  EXPECT_EQ(bytes, (Card{"worker-1", 77, "1.13", "machine", "near", "far"}.serialize()));
  EXPECT_EQ(Card::deserialize(bytes).serialize(), bytes);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= 4;
    for (const std::string& bad : {damaged, bytes.substr(0, i), bytes + "x"}) {
      EXPECT_THAT([&] { Card::deserialize(bad); },
                  fails_with(ErrorCode::invalid_argument, "bad metadata"));
    }
  }
}

TEST(UcxPeers, ThatCannotWorkAreRefusedWithTheReason) {
  NEEDS_UCX();
  TransferAgent agent("a");
  const TransferAgent namesake("a");
  const TransferAgent distant("b", {.interfaces = {"lo"}, .shared_memory = false});
  Card newer = Card::deserialize(distant.metadata());
  newer.ucx_version = "9.9";
  EXPECT_THAT([&] { agent.add_peer(newer.serialize()); },
              fails_with(ErrorCode::transport, "it has UCX 9.9"));
  EXPECT_THAT([&] { agent.add_peer(distant.metadata()); },
              fails_with(ErrorCode::transport, "needs an interface, and 'a' was given none"));
  EXPECT_THAT([&] { agent.add_peer(namesake.metadata()); },
              fails_with(ErrorCode::invalid_argument, "has that name too"));
  EXPECT_THAT([&] { agent.remove_peer("b"); }, fails_with(ErrorCode::not_found, "'b'"));
}

TEST(UcxPeers, AreNotReplacedByOneThatDoesNotAnswer) {
  NEEDS_UCX();
  const std::string of_the_dead = TransferAgent("owner").metadata();
  TransferAgent owner("owner");
  TransferAgent peer("peer", {.timeout = long_enough});
  EXPECT_THAT([&] { peer.add_peer(of_the_dead); }, fails_with(ErrorCode::transport, "gone"));
  EXPECT_THAT([&] { peer.remove_peer("owner"); }, fails_with(ErrorCode::not_found));

  const Storage storage = host_source()->allocate(3);
  storage.register_with(owner);
  peer.add_peer(owner.metadata());
  EXPECT_THAT([&] { peer.add_peer(of_the_dead); }, fails_with(ErrorCode::transport, "gone"));
  set_contents(peer.open(storage.descriptor()), "abc");
  EXPECT_EQ(contents(storage), "abc");
}

TEST(UcxPeers, IncludeTheAgentItself) {
  NEEDS_UCX();
  TransferAgent agent("a");
  EXPECT_EQ(agent.add_peer(agent.metadata()), "a");
  const Storage storage = host_source()->allocate(6);
  storage.register_with(agent);
  set_contents(storage, "abcdef");
  agent.read(storage.view(0, 2), storage.view(4, 2).descriptor(), {.notification = "n"}).wait();
  EXPECT_EQ(contents(storage), "efcdef");
  EXPECT_EQ(agent.next_notification(), (Notification{"a", "n"}));
}

TEST(UcxPeers, AreOutOfReachOfAForkedChildWhichLeavesThemAlone) {
  NEEDS_UCX();
  std::optional<TransferAgent> owner(std::in_place, "owner");
  TransferAgent peer("peer", {.timeout = long_enough});
  Storage storage = host_source()->allocate(3);
  storage.register_with(*owner);
  peer.add_peer(owner->metadata());
  EXPECT_TRUE(holds_in_child([&] {
    const bool refused = testing::Value([&] { owner->metadata(); },
                                        fails_with(ErrorCode::not_accessible, "parent process"));
    storage = {};
    owner.reset();
    return refused;
  }));
  set_contents(peer.open(storage.descriptor()), "abc");
  EXPECT_EQ(contents(storage), "abc");
}

}  // namespace
}  // namespace tenure::test
