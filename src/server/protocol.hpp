// The messages of messages.fbs as plain structs, their limits, and their translation to and from
// the store's own types. Thread-safe.
#pragma once

#include <messages_generated.h>

#include <bit>
#include <exception>
#include <stdexcept>

#include "tenure/error.hpp"
#include "tiers/store.hpp"

namespace tenure::server {

using Call = wire::Call;
using Request = wire::RequestT;
using Reply = wire::ReplyT;

inline constexpr std::uint32_t protocol_version = 1;

// A packet must fit a socket's buffer, which Linux makes 208 KiB.
inline constexpr std::size_t max_message_size = 128 * KiB;
inline constexpr std::size_t max_keys = 4096;
inline constexpr std::size_t max_events = 512;

// What the server may have to wait for before it answers. A client has at most `max_calls` of each
// kind under way, and the server a thread for each, so no call queues behind one of another kind.
enum class Wait : std::uint8_t { nothing, write_back, anything };
inline constexpr std::size_t max_calls = 16;
inline constexpr std::size_t max_calls_of_all_kinds = 3 * max_calls;

constexpr Wait wait_of(Call call) noexcept {
  if (call == Call::commit || call == Call::publish) {
    return Wait::write_back;
  }
  return call < Call::commit ? Wait::nothing : Wait::anything;
}

// The peer has sent what no peer of this version does. It ends the connection.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

std::string encode(const Request& request);
std::string encode(const Reply& reply);

// They verify the bytes, which must be aligned to 8, and throw `ProtocolError`.
Request decode_request(std::string_view bytes);
Reply decode_reply(std::string_view bytes);

inline wire::Key to_wire(Key key) noexcept {
  return std::bit_cast<wire::Key>(key);
}

inline Key from_wire(const wire::Key& key) noexcept {
  return std::bit_cast<Key>(key);
}

// Each has at most `max_keys` keys, and a request takes the leading ones.
Request make_request(Call call, const Blocks& blocks = {}, std::optional<std::size_t> tier = {});
Blocks blocks_of(const Request& request, std::vector<Key>& keys);  // which it fills, and refers to
std::optional<std::size_t> tier_of(const Request& request) noexcept;

Reply error_reply(const std::exception& error);

// Throws what the server caught, if anything.
void throw_error_of(const Reply& reply);

std::unique_ptr<wire::TierStatsT> to_wire(const TierStats& stats);
TierStats from_wire(const wire::TierStatsT& stats);
std::unique_ptr<wire::EventT> to_wire(const BlockEvent& event);
BlockEvent from_wire(const wire::EventT& event);

}  // namespace tenure::server
