// What crosses the socket, and what the server makes of a client that breaks the rules.
#include <fcntl.h>

#include <atomic>

#include "server/fixture.hpp"
#include "server/listener.hpp"
#include "support/errors.hpp"

namespace tenure::test {
namespace {

using server::Call;
using server::Request;

class ServerProtocol : public Served {
 protected:
  ServerProtocol() {
    start();
    bystander = client();
    put(*bystander, 1);
    lease = bystander->lease(space, 1);
  }

  ~ServerProtocol() override {
    EXPECT_EQ(read(*bystander, 1), bytes_of(1));
    EXPECT_TRUE(comes_true([&] { return held(*bystander) == 1; }));
    bystander->check();
  }

  Request request(Call call, std::vector<Key> keys = {}, std::vector<Slot> named = {}) const {
    Request made = server::make_request(call, {block, space.digest(), keys});
    made.slots = std::move(named);
    return made;
  }

  bool is_cut_off_for(std::string_view bytes, std::span<const UninheritedFile> files = {}) const {
    RawClient raw(path());
    raw.send(bytes, files);
    pollfd answer{raw.socket().descriptor(), POLLIN, 0};
    return ::poll(&answer, 1, 30'000) == 1 && !raw.receive();
  }

  bool is_cut_off_for(const Request& sent) const { return is_cut_off_for(server::encode(sent)); }

  std::shared_ptr<BlockStore> bystander;
  Lease lease;
};

TEST_F(ServerProtocol, ClosesOnlyTheConnectionOfAMalformedMessage) {
  const std::string ping = server::encode(request(Call::ping));
  ASSERT_FALSE(is_cut_off_for(ping));
  EXPECT_TRUE(is_cut_off_for("x"));
  EXPECT_TRUE(is_cut_off_for(std::string(100, '\xff')));
  EXPECT_TRUE(is_cut_off_for(ping.substr(0, ping.size() / 2)));
  EXPECT_TRUE(is_cut_off_for(ping + std::string(server::max_message_size, '\0')));
  EXPECT_TRUE(is_cut_off_for(request(static_cast<Call>(200))));

  Request other_version = request(Call::ping);
  ++other_version.version;
  EXPECT_TRUE(is_cut_off_for(other_version));
  Request too_long = request(Call::lookup);
  too_long.keys.resize(server::max_keys + 1);
  EXPECT_TRUE(is_cut_off_for(too_long));
}

TEST_F(ServerProtocol, KeepsNoDescriptorThatItIsSent) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe2(ends.data(), O_CLOEXEC), 0);
  const File read_end(ends[0]);
  EXPECT_TRUE(
      is_cut_off_for(server::encode(request(Call::ping)), std::array{UninheritedFile(ends[1])}));
  char byte = 0;
  EXPECT_EQ(::read(read_end.descriptor(), &byte, 1), 0);
}

TEST_F(ServerProtocol, LetsNoClientGiveUpASlotThatIsNotItsOwn) {
  const auto others = static_cast<Slot>(lease.slot());
  for (const Call call : {Call::release, Call::commit, Call::publish}) {
    EXPECT_TRUE(is_cut_off_for(request(call, {2}, {others})));
    EXPECT_TRUE(is_cut_off_for(request(call, {2}, {no_slot - 1})));
  }
  EXPECT_TRUE(is_cut_off_for(request(Call::commit, {2, 3}, {no_slot})));
  EXPECT_TRUE(is_cut_off_for(request(Call::lease)));

  RawClient raw(path());
  ASSERT_THAT(raw.call(request(Call::lease, {1}))->slots, testing::ElementsAre(others));
  EXPECT_FALSE(raw.call(request(Call::commit, {2}, {others}))) << "a lease is no draft";
}

TEST_F(ServerProtocol, FailsOnlyTheCallWithAnAbsurdSize) {
  RawClient raw(path());
  for (const std::size_t size : {1 * GiB, unlimited / 2 + 1, unlimited}) {
    for (const Call call : {Call::reserve, Call::draft, Call::require_block_size}) {
      Request huge = request(call, {2});
      huge.block_size = size;
      EXPECT_NE(raw.call(huge).value().error_code, 0);
    }
  }
}

TEST_F(ServerProtocol, KeepsTheSlotsOfAClientThatItCutOffUntilThatCloses) {
  RawClient raw(path());
  ASSERT_EQ(raw.call(request(Call::draft))->slots.size(), 1);
  raw.send("x");
  ASSERT_FALSE(raw.receive());
  EXPECT_EQ(held(*bystander), 2);
}

TEST_F(ServerProtocol, ServesTheOthersWhileOneReadsNoReply) {
  const RawClient deaf(path());
  const std::string lease_one = server::encode(request(Call::lease, {1}));
  for (pollfd room{deaf.socket().descriptor(), POLLOUT, 0}; ::poll(&room, 1, 200) == 1;) {
    deaf.send(lease_one);
  }
  EXPECT_EQ(put(*bystander, 2), BlockStatus::done);
}

// Stands between one client and the server, and counts what the client sends.
class CountingRelay {
 public:
  CountingRelay(const std::string& path, const std::string& server_path) : listener_(path, {}) {
    thread_ = std::thread([this, server_path] { relay(server_path); });
  }
  ~CountingRelay() { thread_.join(); }

  std::atomic<std::size_t> requests{0};

 private:
  void relay(const std::string& server_path) {
    pollfd arrival{listener_.socket().descriptor(), POLLIN, 0};
    ::poll(&arrival, 1, -1);
    const std::array ends{UninheritedFile(::accept(arrival.fd, nullptr, nullptr)),
                          open_unix_socket(SOCK_SEQPACKET)};
    attach_socket(::connect, ends[1], server_path);
    for (std::vector<char> room(server::max_message_size);;) {
      std::array<pollfd, 2> ready{
          {{ends[0].descriptor(), POLLIN, 0}, {ends[1].descriptor(), POLLIN, 0}}};
      ::poll(ready.data(), ready.size(), -1);
      const std::size_t from = ready[0].revents != 0 ? 0 : 1;
      Packet packet;
      if (receive_packet(ends[from], room, 1, 0, packet) != 0 || packet.bytes.empty()) {
        return;
      }
      requests += from == 0 ? 1 : 0;
      send_packet(ends[1 - from], packet.bytes, packet.files, 0);
    }
  }

  const server::Listener listener_;
  std::thread thread_;
};

TEST_F(ServerProtocol, TakesOneRoundTripForALookupAlsoOnANewConnection) {
  using namespace std::chrono_literals;
  const auto store =
      open_store("server(socket=" + folder + "/relay)", {.block_size = block, .stall = 1h});
  const CountingRelay relay(folder + "/relay", path());
  for (const std::size_t count : {std::size_t{128}, server::max_keys}) {
    std::vector<Key> keys(count, 2);
    keys.front() = 1;
    const std::size_t before = relay.requests;
    EXPECT_EQ(store->lookup(space, keys), 1);
    EXPECT_EQ(relay.requests - before, 1);
  }
  store->close();
}

}  // namespace
}  // namespace tenure::test
