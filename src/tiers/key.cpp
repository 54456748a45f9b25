#include "tenure/tiers/key.hpp"

#include <array>
#include <charconv>
#include <ostream>

#include "tenure/error.hpp"
#include "tiers/digest.hpp"

namespace tenure {
namespace {

constexpr std::size_t longest_key = 64;

}  // namespace

Key Key::from_bytes(std::span<const std::byte> bytes) {
  if (bytes.empty() || bytes.size() > longest_key) {
    throw Error(ErrorCode::invalid_argument, "a key has 1 to " + std::to_string(longest_key) +
                                                 " bytes, not " + std::to_string(bytes.size()));
  }
  if (bytes.size() > sizeof(Key)) {
    Digest digest;
    digest.add({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    return digest.value();
  }
  Key key;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    (i < 8 ? key.low : key.high) |= std::to_integer<std::uint64_t>(bytes[i]) << 8 * (i % 8);
  }
  return key;
}

Key Key::from_hex(std::string_view digits) {
  std::array<std::uint8_t, longest_key> bytes{};
  const std::size_t count = digits.size() / 2;
  if (digits.size() % 2 != 0 || count == 0 || count > bytes.size()) {
    throw Error(ErrorCode::invalid_argument,
                "a key in hexadecimal has an even number of digits, from 2 to " +
                    std::to_string(2 * longest_key) + ", not " + std::to_string(digits.size()));
  }
  for (std::size_t i = 0; i < count; ++i) {
    const char* const pair = &digits[2 * i];
    if (const char* end = std::from_chars(pair, pair + 2, bytes[i], 16).ptr; end != pair + 2) {
      throw Error(ErrorCode::invalid_argument, "character " +
                                                   std::to_string(end - digits.data() + 1) +
                                                   " of the key is not a hexadecimal digit");
    }
  }
  return from_bytes(std::as_bytes(std::span(bytes).first(count)));
}

Namespace::Namespace(const NamespaceOptions& options) noexcept {
  Digest digest;
  digest.add(options.model);
  digest.add(options.dtype);
  digest.add(options.adapter);
  digest.add(options.rank);
  if (!options.engine.empty()) {  // without one, it is the digest that version 1 stored
    digest.add(options.engine);
  }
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
