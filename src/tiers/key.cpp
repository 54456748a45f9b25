#include "tenure/tiers/key.hpp"

#include <ostream>

namespace tenure {
namespace {

__extension__ using Wide = unsigned __int128;

// FNV-1a with 128 bits. Digests are stored, so this never changes.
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
  void add_byte(unsigned char byte) noexcept { state_ = (state_ ^ byte) * (Wide{1} << 88 | 0x13b); }

  Wide state_ = Wide{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
};

}  // namespace

Namespace::Namespace(const NamespaceOptions& options) noexcept {
  Digest digest;
  digest.add(options.model);
  digest.add(options.dtype);
  digest.add(options.adapter);
  digest.add(options.rank);
  digest_ = digest.value();
}

std::string to_string(Key key) {
  std::string text;
  for (const std::uint64_t half : {key.high, key.low}) {
    for (int shift = 60; shift >= 0; shift -= 4) {
      text += "0123456789abcdef"[half >> shift & 15];
    }
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, Key key) {
  return out << to_string(key);
}

std::ostream& operator<<(std::ostream& out, const Namespace& space) {
  return out << "namespace " << space.digest();
}

}  // namespace tenure
