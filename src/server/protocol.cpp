#include "server/protocol.hpp"

#include <algorithm>

namespace tenure::server {
namespace {

template <typename Table, typename Message>
std::string encode_as(const Message& message) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Table::Pack(builder, &message));
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

template <typename Table>
typename Table::NativeTableType decode_as(std::string_view bytes) {
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  if (!verifier.VerifyBuffer<Table>(nullptr)) {
    throw ProtocolError("it sent a malformed message");
  }
  const Table& table = *flatbuffers::GetRoot<Table>(bytes.data());
  if (table.version() != protocol_version) {
    throw ProtocolError("it speaks version " + std::to_string(table.version()) +
                        " of the protocol, and this process version " +
                        std::to_string(protocol_version) + "; run one version of Tenure in both");
  }
  typename Table::NativeTableType message;
  table.UnPackTo(&message);
  return message;
}

std::int64_t number_to_wire(std::optional<std::size_t> number) noexcept {
  return number ? static_cast<std::int64_t>(std::min<std::size_t>(*number, INT64_MAX)) : -1;
}

std::optional<std::size_t> number_from_wire(std::int64_t number) noexcept {
  return number >= 0 ? std::optional<std::size_t>(number) : std::nullopt;
}

std::vector<wire::Key> parent_to_wire(const std::optional<Key>& parent) {
  return parent ? std::vector{to_wire(*parent)} : std::vector<wire::Key>();
}

std::optional<Key> parent_from_wire(const std::vector<wire::Key>& parent) noexcept {
  return parent.empty() ? std::nullopt : std::optional(from_wire(parent.front()));
}

// The fields that have one name and type on both sides.
template <typename To, typename From>
void copy_plain_stats(To& to, const From& from) {
  to.name = from.name;
  to.blocks = from.blocks;
  to.held = from.held;
  to.hits = from.hits;
  to.misses = from.misses;
  to.written_bytes = from.written_bytes;
  to.read_bytes = from.read_bytes;
  to.evictions = from.evictions;
  to.errors = from.errors;
  to.last_error = from.last_error;
  to.notes = from.notes;
  to.lost_writes = from.lost_writes;
  to.used_bytes = from.used_bytes;
}

}  // namespace

std::string encode(const Request& request) {
  return encode_as<wire::Request>(request);
}

std::string encode(const Reply& reply) {
  return encode_as<wire::Reply>(reply);
}

Request decode_request(std::string_view bytes) {
  Request request = decode_as<wire::Request>(bytes);
  if (request.call > Call::MAX || request.keys.size() > max_keys ||
      request.slots.size() > max_keys) {
    throw ProtocolError("it sent an unknown call, or too many keys");
  }
  return request;
}

Reply decode_reply(std::string_view bytes) {
  return decode_as<wire::Reply>(bytes);
}

Request make_request(Call call, const Blocks& blocks, std::optional<std::size_t> tier) {
  Request request;
  request.version = protocol_version;
  request.call = call;
  request.block_size = blocks.block_size;
  request.space = to_wire(blocks.space);
  request.keys.resize(std::min(blocks.keys.size(), max_keys));
  std::ranges::transform(blocks.keys.first(request.keys.size()), request.keys.begin(),
                         [](Key key) { return to_wire(key); });
  request.parent = parent_to_wire(blocks.parent);
  request.chained = blocks.chained;
  request.layout = blocks.layout;
  request.tier = number_to_wire(tier);
  return request;
}

Blocks blocks_of(const Request& request, std::vector<Key>& keys) {
  keys.resize(request.keys.size());
  std::ranges::transform(request.keys, keys.begin(),
                         [](const wire::Key& key) { return from_wire(key); });
  return {.block_size = request.block_size,
          .space = from_wire(request.space),
          .keys = keys,
          .parent = parent_from_wire(request.parent),
          .chained = request.chained,
          .layout = request.layout};
}

std::optional<std::size_t> tier_of(const Request& request) noexcept {
  return number_from_wire(request.tier);
}

Reply error_reply(const std::exception& error) {
  ErrorCode code = ErrorCode::operation_failed;
  if (const auto* failure = dynamic_cast<const Error*>(&error)) {
    code = failure->code();
  } else if (const auto* shortage = dynamic_cast<const OutOfMemory*>(&error)) {
    code = shortage->code();
  }
  Reply reply;
  reply.error_code = static_cast<std::uint8_t>(code);
  reply.error = error.what();
  return reply;
}

void throw_error_of(const Reply& reply) {
  const auto code = static_cast<ErrorCode>(reply.error_code);
  if (code == ErrorCode::out_of_memory || code == ErrorCode::too_large) {
    throw OutOfMemory(code, reply.error);
  }
  if (reply.error_code != 0) {
    throw Error(code, reply.error);
  }
}

std::unique_ptr<wire::TierStatsT> to_wire(const TierStats& stats) {
  auto sent = std::make_unique<wire::TierStatsT>();
  copy_plain_stats(*sent, stats);
  sent->capacity = number_to_wire(stats.capacity);
  sent->size_bytes = number_to_wire(stats.size_bytes);
  return sent;
}

TierStats from_wire(const wire::TierStatsT& stats) {
  TierStats received;
  copy_plain_stats(received, stats);
  received.capacity = number_from_wire(stats.capacity);
  received.size_bytes = number_from_wire(stats.size_bytes);
  return received;
}

std::unique_ptr<wire::EventT> to_wire(const BlockEvent& event) {
  auto sent = std::make_unique<wire::EventT>();
  sent->kind = static_cast<std::uint8_t>(event.kind);
  sent->space = to_wire(event.space.digest());
  sent->key = to_wire(event.key);
  sent->parent = parent_to_wire(event.parent);
  sent->block_size = event.block_size;
  return sent;
}

BlockEvent from_wire(const wire::EventT& event) {
  return {.kind = static_cast<BlockEvent::Kind>(event.kind),
          .space = Namespace::from_digest(from_wire(event.space)),
          .key = from_wire(event.key),
          .parent = parent_from_wire(event.parent),
          .block_size = event.block_size};
}

}  // namespace tenure::server
