// The fields of small binary formats: little-endian numbers, and texts that follow their length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "tenure/error.hpp"

namespace tenure {

inline void append_field(std::string& bytes, std::uint64_t value, std::size_t size) {
  for (std::size_t i = 0; i < size; ++i) {
    bytes += static_cast<char>(value >> 8 * i);
  }
}

inline void append_field(std::string& bytes, std::string_view text) {
  append_field(bytes, text.size(), 8);
  bytes += text;
}

// Its errors are `invalid_argument`, and call the bytes a bad `what`.
class FieldReader {
 public:
  FieldReader(std::string_view bytes, const char* what) : rest_(bytes), what_(what) {}

  void require(bool holds, std::string_view otherwise) const {
    if (!holds) {
      throw Error(ErrorCode::invalid_argument,
                  std::string("bad ") + what_ + ": " + std::string(otherwise));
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
  const char* what_;
};

}  // namespace tenure
