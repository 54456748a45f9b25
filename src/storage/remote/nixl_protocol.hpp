// What Tenure's agents add to NIXL among themselves, so that the owner checks each transfer.
//
//   caller                                        owner
//   notification `ask`: the ranges           ->   pins them, or refuses
//   reads its slot until the verdict is there <-  writes the verdict into its own table
//   the transfer, with the notification `end` ->  unpins them, and passes on the user's message
//
// NIXL keeps the notifications of one connection in order. Asking twice under one id is harmless.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "storage/remote/job.hpp"

namespace tenure::remote::nixl {

// It follows NIXL's own metadata, whose reader stops short of it.
struct Trailer {
  // Nothing if the metadata is NIXL's alone. Throws `invalid_argument` if it is damaged.
  static std::optional<Trailer> of(std::string_view metadata);
  std::string appended_to(std::string metadata) const;

  std::uint64_t identity = 0;
  std::uint64_t edition = 0;  // how many registrations there had been
  Address verdicts = 0;
  std::string metadata;  // NIXL's, of the agent that only Tenures use
};

struct Message {
  enum class Type : std::uint8_t { ask, end };

  struct Range {
    std::uint64_t generation = 0;  // 0 for a bare address
    Address address = 0;
    std::size_t size = 0;
  };

  // Throws `invalid_argument`.
  static Message deserialize(std::string_view bytes);
  std::string serialize() const;

  Type type = Type::ask;
  std::uint64_t id = 0;
  std::uint64_t edition = 0;
  Direction direction = Direction::read;
  std::vector<Range> ranges{};
  std::optional<std::string> notification{};  // in an `ask`, empty if there will be one
};

struct Verdict {
  static constexpr std::size_t size = 512;
  static constexpr std::size_t slots = 256;

  static std::size_t offset_of(std::uint64_t id) noexcept { return id % slots * size; }

  // Nothing if the slot has another's verdict, or was read while it changed.
  static std::optional<Verdict> deserialize(std::string_view slot, std::uint64_t id);
  std::string serialize(std::uint64_t id) const;

  Outcome refusal;
};

}  // namespace tenure::remote::nixl
