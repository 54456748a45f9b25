#include "report/packed_column.hpp"

#include <bit>
#include <functional>
#include <numeric>
#include <string_view>

#include <fmt/format.h>

namespace tenure::report {
namespace {

// Without padding, which `atob` does not need.
std::string to_base64(std::string_view bytes) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  unsigned window = 0;
  unsigned bits = 0;
  for (const char byte : bytes) {
    window = window << 8 | static_cast<unsigned char>(byte);
    for (bits += 8; bits >= 6; bits -= 6) {
      text += digits[window >> (bits - 6) & 63];
    }
  }
  if (bits != 0) {
    text += digits[window << (6 - bits) & 63];
  }
  return text;
}

}  // namespace

std::string pack(std::span<const std::uint64_t> numbers, Packing packing) {
  const auto bits =
      std::accumulate(numbers.begin(), numbers.end(), std::uint64_t{0}, std::bit_or());
  const int shift = bits == 0 ? 0 : std::countr_zero(bits);
  std::string bytes;
  std::uint64_t previous = 0;
  for (const std::uint64_t number : numbers) {
    const std::uint64_t value = number >> shift;
    std::uint64_t code = value;
    if (packing == Packing::differences) {
      code = value >= previous ? 2 * (value - previous) : 2 * (previous - value) - 1;
    }
    for (; code >= 128; code >>= 7) {
      bytes += static_cast<char>(code | 128);
    }
    bytes += static_cast<char>(code);
    previous = value;
  }
  return fmt::format(R"({{"count":{},"small":{},"unit":{},"differences":{},"base64":"{}"}})",
                     numbers.size(), bits >> 31 == 0, std::uint64_t{1} << shift,
                     packing == Packing::differences, to_base64(bytes));
}

}  // namespace tenure::report
