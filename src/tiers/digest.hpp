// FNV-1a with 128 bits, over a list of fields. Digests are stored, so this never changes.
#pragma once

#include <cstdint>
#include <string_view>

#include "tenure/tiers/key.hpp"

namespace tenure {

class Digest {
 public:
  void add(std::uint64_t number) noexcept {
    for (int shift = 0; shift < 64; shift += 8) {
      add_byte(static_cast<unsigned char>(number >> shift));
    }
  }

  // The length comes first, so that no two lists of fields give the same bytes.
  void add(std::string_view text) noexcept {
    add(text.size());
    for (const char c : text) {
      add_byte(static_cast<unsigned char>(c));
    }
  }

  Key value() const noexcept {
    return {static_cast<std::uint64_t>(state_), static_cast<std::uint64_t>(state_ >> 64)};
  }

 private:
  __extension__ using Wide = unsigned __int128;

  void add_byte(unsigned char byte) noexcept { state_ = (state_ ^ byte) * (Wide{1} << 88 | 0x13b); }

  Wide state_ = Wide{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
};

}  // namespace tenure
