// A server gets whatever two clients send: calls whose every field may lie, such calls with bytes
// changed, and plain noise. A third client keeps its lease and its service, and no slot is lost.
#include "fuzz/choices.hpp"
#include "fuzz/target.hpp"
#include "server/fixture.hpp"

namespace tenure::test {
namespace {

constexpr std::size_t served_block = 1024;

server::Request chosen_request(Choices& choices, const std::vector<Slot>& granted) {
  std::vector<Key> keys(choices.one_of({1, 1, 1, 0, 2, 5, 40}));
  std::ranges::generate(keys, [&] { return choices.below(24); });
  server::Request request = server::make_request(
      static_cast<server::Call>(choices.below(static_cast<std::size_t>(server::Call::MAX) + 2)),
      {.block_size = choices.one_of<std::size_t>(
           {served_block, served_block, served_block, 0, 96, 3000, 16 * KiB, 1 * TiB, unlimited}),
       .space = choices.below(2),
       .keys = keys,
       .parent = choices.one_in(2) ? std::optional<Key>(choices.below(24)) : std::nullopt,
       .chained = !choices.one_in(4),
       .layout = static_cast<LayoutDigest>(choices.below(3))});
  request.tier = choices.one_of<std::int64_t>({-1, -1, 0, 1, 2, INT64_MAX, INT64_MIN});
  request.subscription = choices.below(20);
  request.slots = granted;
  if (choices.one_in(3)) {
    request.slots.resize(keys.size());
    std::ranges::generate(request.slots, [&] { return choices.below(18) - 1; });
  }
  return request;
}

// Reads the replies so far, and remembers the last slots. False if the server has hung up.
bool catches_up(RawClient& client, std::vector<Slot>& granted) {
  server::Request ping = server::make_request(server::Call::ping);
  ping.id = 0x5eed5eed5eed5eed;
  for (std::optional<server::Reply> reply = client.call(ping); reply; reply = client.receive()) {
    if (reply->id == ping.id) {
      return true;
    }
    granted = reply->slots.empty() ? granted : reply->slots;
  }
  return false;
}

void send_chosen_messages(std::string_view input, const std::string& path) {
  std::array<std::optional<RawClient>, 2> clients;
  std::array<std::vector<Slot>, 2> granted;
  Choices choices(input);
  for (int step = 0; step < 100 && !choices.done(); ++step) {
    const std::size_t who = choices.below(2);
    RawClient& client = clients[who] ? *clients[who] : clients[who].emplace(path);
    std::string bytes = server::encode(chosen_request(choices, granted[who]));
    for (std::size_t changes = choices.one_of({0, 0, 0, 0, 1, 3}); changes != 0; --changes) {
      bytes[choices.below(bytes.size())] = static_cast<char>(choices.below(256));
    }
    client.send(choices.one_in(32) ? input : bytes);
    if (!catches_up(client, granted[who]) || choices.one_in(32)) {
      clients[who].reset();
    }
  }
}

void fuzz_server(std::string_view input) {
  using namespace std::chrono_literals;
  const std::string path = fresh_scratch_folder() + "/socket";
  const auto server =
      serve_store("tiers(host(size=16KiB), timeout_ms=0)", {.socket = path, .exit_grace = {}});
  const auto bystander =
      open_store("server(socket=" + path + ")", {.block_size = served_block, .stall = 1h});
  Draft draft = bystander->draft();
  fill(draft.view(), 7);
  const Lease lease = bystander->publish(std::move(draft), Namespace(), 1);

  send_chosen_messages(input, path);

  const auto every_size = bystander->with_block_size(0);
  require(comes_true([&] { return every_size->stats().front().held == 1; }),
          "the holds of a client end with its connection, and no other does");
  require(bystander->lease(Namespace(), 1).slot() == lease.slot(), "the others are still served");
  bystander->check();
}

const FuzzTarget server_target("server", fuzz_server);

}  // namespace
}  // namespace tenure::test
