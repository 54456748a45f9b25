// A server in the test's own process, and clients of it: proper ones, and one that sends anything.
#pragma once

#include <poll.h>

#include <filesystem>
#include <thread>

#include <gtest/gtest.h>

#include "os/packets.hpp"
#include "server/protocol.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {

// For what another thread is about to bring about. It gives up after half a minute.
template <typename Condition>
bool comes_true(Condition condition) {
  for (int tries = 0; tries < 15'000; ++tries) {
    if (condition()) {
      return true;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

class RawClient {
 public:
  explicit RawClient(const std::string& path) : socket_(open_unix_socket(SOCK_SEQPACKET)) {
    EXPECT_EQ(attach_socket(::connect, socket_, path), 0);
    EXPECT_TRUE(receive()) << "the greeting";
  }

  const UninheritedFile& socket() const { return socket_; }

  void send(std::string_view bytes, std::span<const UninheritedFile> files = {}) const {
    send_packet(socket_, bytes, files, 0);
  }

  // Nothing if the server has hung up.
  std::optional<server::Reply> receive() {
    Packet packet;
    while (receive_packet(socket_, room_, 1, 0, packet) == ECONNRESET) {
    }
    return packet.bytes.empty() ? std::nullopt : std::optional(server::decode_reply(packet.bytes));
  }

  std::optional<server::Reply> call(const server::Request& request) {
    send(server::encode(request));
    return receive();
  }

 private:
  UninheritedFile socket_;
  std::vector<char> room_ = std::vector<char>(server::max_message_size);
};

class Served : public testing::Test {
 protected:
  static constexpr std::size_t block = 4096;
  static constexpr std::size_t slots = 16;

  Served() { EXPECT_NE(::mkdtemp(folder.data()), nullptr); }

  ~Served() override {
    server.reset();
    std::filesystem::remove_all(folder);
  }

  std::string path() const { return folder + "/socket"; }

  // Only a stopped server may count as stalled here, however busy the machine is.
  std::string spec() const { return "server(socket=" + path() + ", stall_ms=120000)"; }

  void start(const std::string& tiers = "host(size=64KiB)") {
    server.reset();
    server = serve_store("tiers(" + tiers + ")", {.socket = path(), .exit_grace = {}});
  }

  std::shared_ptr<BlockStore> client(std::size_t block_size = block) const {
    return open_store(spec(), {.block_size = block_size});
  }

  static std::string bytes_of(Key key, std::size_t size = block) {
    return std::string(size, static_cast<char>('a' + key.low % 26));
  }

  static Region region_of(const std::string& bytes) {
    return {{}, reinterpret_cast<Address>(bytes.data()), bytes.size()};
  }

  BlockStatus put(BlockStore& store, Key key, std::optional<Key> parent = {}) const {
    const std::string bytes = bytes_of(key, store.options().block_size);
    return store.put(space, key, region_of(bytes), {.parent = parent}).status;
  }

  // Empty for a miss.
  std::string read(BlockStore& store, Key key) const {
    const Lease lease = store.lease(space, key);
    return lease ? text_of(lease) : "";
  }

  static std::string text_of(const SlotHold& hold) {
    return {static_cast<const char*>(hold.view().host_pointer()), hold.view().size()};
  }

  static std::size_t held(const BlockStore& store) { return store.stats().front().held; }

  const Namespace space{{.model = "served"}};
  std::string folder = "/tmp/tenure-test-XXXXXX";  // a socket's path must be short
  std::unique_ptr<StoreServer> server;
};

}  // namespace tenure::test
