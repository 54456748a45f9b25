// The one piece of JSON that the library writes by itself, since it links no JSON library.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace tenure {

// In quotes. A byte that is not UTF-8 becomes the replacement character.
inline std::string json_string(std::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    const auto c = static_cast<unsigned char>(text.front());
    if (length == 0) {
      json += "\\ufffd";
    } else if (c < ' ' || c == '"' || c == '\\') {
      json += "\\u0" + to_hex(0x100U + c).replace(0, 3, "0");
    } else {
      json += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return json + '"';
}

}  // namespace tenure
