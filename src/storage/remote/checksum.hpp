// For metadata, since UCX believes whatever it finds in an address.
#pragma once

#include <cstdint>
#include <string_view>

namespace tenure::remote {

inline std::uint64_t fnv1a(std::string_view bytes) noexcept {
  std::uint64_t sum = 0xcbf29ce484222325;
  for (const char byte : bytes) {
    sum = (sum ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  }
  return sum;
}

}  // namespace tenure::remote
