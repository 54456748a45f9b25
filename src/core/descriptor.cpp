#include "tenure/descriptor.hpp"

#include <array>
#include <ostream>

#include "base/binary.hpp"
#include "base/text.hpp"
#include "tenure/error.hpp"

namespace tenure {
namespace {

constexpr std::string_view magic = "TNRD";
constexpr std::uint64_t version = 1;

}  // namespace

std::string Descriptor::serialize() const {
  std::string bytes(magic);
  append_field(bytes, version, 2);
  append_field(bytes, static_cast<std::uint64_t>(memory_type), 1);
  append_field(bytes, notification ? 1 : 0, 1);
  append_field(bytes, device_id, 8);
  append_field(bytes, address, 8);
  append_field(bytes, size, 8);
  append_field(bytes, generation, 8);
  append_field(bytes, agent);
  if (notification) {
    append_field(bytes, *notification);
  }
  return bytes;
}

Descriptor Descriptor::deserialize(std::string_view bytes) {
  FieldReader reader(bytes, "descriptor");
  reader.require(reader.take(magic.size()) == magic, "it does not start with 'TNRD'");
  const std::uint64_t found = reader.number(2);
  reader.require(found == version, "its version is " + std::to_string(found) + ", not 1");
  const std::uint64_t type = reader.number(1);
  const std::uint64_t notifies = reader.number(1);
  reader.require(type <= static_cast<std::uint64_t>(MemoryType::file), "unknown memory type");
  reader.require(notifies <= 1, "unknown flags");

  Descriptor descriptor;
  descriptor.memory_type = static_cast<MemoryType>(type);
  descriptor.device_id = reader.number(8);
  descriptor.address = reader.number(8);
  descriptor.size = reader.number(8);
  descriptor.generation = reader.number(8);
  descriptor.agent = reader.text();
  if (notifies != 0) {
    descriptor.notification = reader.text();
  }
  reader.require(descriptor.size <= unlimited - descriptor.address, "its range wraps around");
  reader.require(reader.at_end(), "there are bytes after its end");
  return descriptor;
}

std::ostream& operator<<(std::ostream& out, MemoryType type) {
  constexpr std::array names{"DRAM", "VRAM", "block", "object", "file"};
  return out << names.at(static_cast<std::size_t>(type));
}

std::ostream& operator<<(std::ostream& out, const Descriptor& descriptor) {
  out << descriptor.size << " bytes at " << to_hex(descriptor.address) << " in "
      << descriptor.memory_type << ' ' << descriptor.device_id << " of " << quote(descriptor.agent);
  if (descriptor.generation != 0) {
    out << ", generation " << to_hex(descriptor.generation);
  }
  return descriptor.notification ? out << ", notifying " << quote(*descriptor.notification) : out;
}

}  // namespace tenure
