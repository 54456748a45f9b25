#include "tenure/descriptor.hpp"

#include <array>
#include <ostream>

#include "base/text.hpp"
#include "tenure/error.hpp"

namespace tenure {
namespace {

constexpr std::string_view magic = "TNRD";
constexpr std::uint64_t version = 1;

void put(std::string& bytes, std::uint64_t value, std::size_t size) {
  for (std::size_t i = 0; i < size; ++i) {
    bytes += static_cast<char>(value >> 8 * i);
  }
}

void put(std::string& bytes, std::string_view text) {
  put(bytes, text.size(), 8);
  bytes += text;
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  static void require(bool holds, const std::string& otherwise) {
    if (!holds) {
      throw Error(ErrorCode::invalid_argument, "bad descriptor: " + otherwise);
    }
  }

  std::string_view take(std::uint64_t size) {
    require(size <= rest_.size(), "it is cut short");
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }

  std::uint64_t number(std::size_t size) { return little_endian(take(size)); }
  std::string text() { return std::string(take(number(8))); }
  bool at_end() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

}  // namespace

MemoryType memory_type_of(Place place) noexcept {
  switch (place.kind) {
    case Kind::cuda:
    case Kind::unified:
    case Kind::null_device:
    case Kind::sim:
      return MemoryType::vram;
    case Kind::disk:
      return MemoryType::file;
    case Kind::object:
      return MemoryType::object;
    default:
      return MemoryType::dram;
  }
}

std::string Descriptor::serialize() const {
  std::string bytes(magic);
  put(bytes, version, 2);
  put(bytes, static_cast<std::uint64_t>(memory_type), 1);
  put(bytes, notification ? 1 : 0, 1);
  put(bytes, device_id, 8);
  put(bytes, address, 8);
  put(bytes, size, 8);
  put(bytes, agent);
  if (notification) {
    put(bytes, *notification);
  }
  return bytes;
}

Descriptor Descriptor::deserialize(std::string_view bytes) {
  Reader reader(bytes);
  Reader::require(reader.take(magic.size()) == magic, "it does not start with 'TNRD'");
  const std::uint64_t found = reader.number(2);
  Reader::require(found == version, "its version is " + std::to_string(found) + ", not 1");
  const std::uint64_t type = reader.number(1);
  const std::uint64_t notifies = reader.number(1);
  Reader::require(type <= static_cast<std::uint64_t>(MemoryType::file), "unknown memory type");
  Reader::require(notifies <= 1, "unknown flags");

  Descriptor descriptor;
  descriptor.memory_type = static_cast<MemoryType>(type);
  descriptor.device_id = reader.number(8);
  descriptor.address = reader.number(8);
  descriptor.size = reader.number(8);
  descriptor.agent = reader.text();
  if (notifies != 0) {
    descriptor.notification = reader.text();
  }
  Reader::require(descriptor.size <= unlimited - descriptor.address, "its range wraps around");
  Reader::require(reader.at_end(), "there are bytes after its end");
  return descriptor;
}

std::ostream& operator<<(std::ostream& out, MemoryType type) {
  constexpr std::array names{"DRAM", "VRAM", "block", "object", "file"};
  return out << names.at(static_cast<std::size_t>(type));
}

std::ostream& operator<<(std::ostream& out, const Descriptor& descriptor) {
  out << descriptor.size << " bytes at " << to_hex(descriptor.address) << " in "
      << descriptor.memory_type << ' ' << descriptor.device_id << " of " << quote(descriptor.agent);
  return descriptor.notification ? out << ", notifying " << quote(*descriptor.notification) : out;
}

}  // namespace tenure
