#include "adapters/ipc/shared_range.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "tenure/error.hpp"

namespace tenure::adapters {
namespace {

// PyTorch takes the first byte for a version, and refuses this one before it reads any further.
constexpr std::string_view handle_prefix = "Tenure";
constexpr std::array<char, 8> handle_header{'T', 'e', 'n', 'u', 'r', 'e', '0', '1'};

struct EncodedRange {
  std::array<char, 8> header{};
  SharedRange range;
  std::uint64_t checksum = 0;
};
static_assert(sizeof(EncodedRange) != sizeof(cuda::IpcMemoryHandle),
              "PyTorch takes a handle of that size for the driver's");

// FNV-1a.
template <typename Value>
std::uint64_t hash_bytes(std::uint64_t seed, const Value& value) noexcept {
  std::uint64_t hash = seed ^ 0xcbf29ce484222325;
  for (const unsigned char byte : std::bit_cast<std::array<unsigned char, sizeof value>>(value)) {
    hash = (hash ^ byte) * 0x100000001b3;
  }
  return hash;
}

}  // namespace

void SharedRange::append(const DriverMapping& mapping) noexcept {
  if (size == 0) {
    address = mapping.address;
  }
  size += mapping.size;
  fingerprint = hash_bytes(fingerprint, mapping);
}

std::string SharedRange::to_handle() const {
  const EncodedRange encoded{handle_header, *this, hash_bytes(0, *this)};
  return {reinterpret_cast<const char*>(&encoded), sizeof encoded};
}

SharedRange SharedRange::from_handle(std::string_view handle) {
  EncodedRange encoded;
  if (handle.size() == sizeof encoded) {
    std::memcpy(&encoded, handle.data(), sizeof encoded);
  }
  if (encoded.range.to_handle() != handle) {
    throw Error(ErrorCode::invalid_argument,
                "the handle is damaged, or comes from another version of Tenure");
  }
  return encoded.range;
}

bool SharedRange::is_handle(std::string_view handle) noexcept {
  return handle.starts_with(handle_prefix);
}

}  // namespace tenure::adapters
