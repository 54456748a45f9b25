#include "storage/remote/nixl_protocol.hpp"

#include "base/binary.hpp"
#include "storage/remote/checksum.hpp"

namespace tenure::remote::nixl {
namespace {

constexpr std::string_view trailer_magic = "TENURE-NIXL-TRAILER";
constexpr std::uint64_t trailer_version = 1;  // of the protocol too

bool ends_in_checksum(std::string_view bytes) {
  const std::size_t end = bytes.size() - 8;
  return little_endian(bytes.substr(end)) == fnv1a(bytes.substr(0, end));
}

}  // namespace

std::optional<Trailer> Trailer::of(std::string_view metadata) {
  const std::size_t start = metadata.find(trailer_magic);
  if (start == metadata.npos) {
    return std::nullopt;
  }
  FieldReader reader(metadata.substr(start + trailer_magic.size()), "metadata");
  reader.require(ends_in_checksum(metadata), "it is damaged");
  const std::uint64_t found = reader.number(2);
  reader.require(found == trailer_version, "its version is " + std::to_string(found) + ", not 1");
  return Trailer{reader.number(8), reader.number(8), reader.number(8), reader.text()};
}

std::string Trailer::appended_to(std::string bytes) const {
  bytes += trailer_magic;
  append_field(bytes, trailer_version, 2);
  for (const std::uint64_t number : {identity, edition, verdicts}) {
    append_field(bytes, number, 8);
  }
  append_field(bytes, metadata);
  append_field(bytes, fnv1a(bytes), 8);
  return bytes;
}

Message Message::deserialize(std::string_view bytes) {
  FieldReader reader(bytes, "message");
  Message message{.type = reader.number(1) == 0 ? Type::ask : Type::end,
                  .id = reader.number(8),
                  .edition = reader.number(8),
                  .direction = reader.number(1) == 0 ? Direction::read : Direction::write};
  for (std::uint64_t count = reader.number(8); count != 0; --count) {
    message.ranges.push_back({reader.number(8), reader.number(8), reader.number(8)});
  }
  if (!reader.at_end()) {
    message.notification = reader.text();
  }
  return message;
}

std::string Message::serialize() const {
  std::string bytes;
  append_field(bytes, static_cast<std::uint64_t>(type), 1);
  append_field(bytes, id, 8);
  append_field(bytes, edition, 8);
  append_field(bytes, static_cast<std::uint64_t>(direction), 1);
  append_field(bytes, ranges.size(), 8);
  for (const Range& range : ranges) {
    for (const std::uint64_t number : {range.generation, range.address, range.size}) {
      append_field(bytes, number, 8);
    }
  }
  if (notification) {
    append_field(bytes, *notification);
  }
  return bytes;
}

std::optional<Verdict> Verdict::deserialize(std::string_view slot, std::uint64_t id) {
  FieldReader reader(slot, "verdict");
  if (!ends_in_checksum(slot) || reader.number(8) != id) {
    return std::nullopt;
  }
  const std::uint64_t code = reader.number(1);
  return code == 0 ? Verdict{} : Verdict{Fault{static_cast<ErrorCode>(code), reader.text()}};
}

std::string Verdict::serialize(std::uint64_t id) const {
  constexpr std::size_t longest_text = size - 32;
  std::string slot;
  append_field(slot, id, 8);
  if (refusal) {
    append_field(slot, static_cast<std::uint64_t>(refusal->code), 1);
    append_field(slot, refusal->message.substr(0, longest_text));
  }
  slot.resize(size - 8);
  append_field(slot, fnv1a(slot), 8);
  return slot;
}

}  // namespace tenure::remote::nixl
