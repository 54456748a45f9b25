// What a peer needs to know to read or write a range of registered memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

#include "tenure/place.hpp"

namespace tenure {

// The values are NIXL's.
enum class MemoryType : std::uint8_t { dram = 0, vram = 1, block = 2, object = 3, file = 4 };

struct TENURE_API Descriptor {
  std::string agent;
  MemoryType memory_type = MemoryType::dram;
  std::uint64_t device_id = 0;  // for a file, its descriptor in the owning process
  Address address = 0;          // for a file, the offset
  std::size_t size = 0;

  // Tells this use of the memory from every other. 0 if the agent has no such numbers.
  std::uint64_t generation = 0;

  // The owner gets it when a transfer to or from these bytes has succeeded.
  std::optional<std::string> notification{};

  // docs/remote.md has the format.
  std::string serialize() const;

  // Throws `invalid_argument` for anything but one whole descriptor.
  static Descriptor deserialize(std::string_view bytes);

  friend bool operator==(const Descriptor&, const Descriptor&) = default;
};

TENURE_API std::ostream& operator<<(std::ostream& out, MemoryType type);
TENURE_API std::ostream& operator<<(std::ostream& out, const Descriptor& descriptor);

}  // namespace tenure
