#include "trace/json_bytes.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "trace/limits.hpp"

namespace tenure::trace {
namespace {

constexpr std::size_t json_chunk_size = 64 * KiB;
constexpr std::string_view empty_value = R"("Process Group Description": ,)";
constexpr std::string_view name_key = R"("name": ")";
constexpr std::string_view after_name = R"(", "pid": )";
constexpr std::size_t longest_escape = 12;  // a surrogate pair
constexpr std::size_t longest_mend = 64 * KiB;

bool is_unicode_escape(std::string_view text) {
  return text.size() >= 6 && text.starts_with("\\u") &&
         std::all_of(&text[2], text.data() + 6, [](unsigned char c) { return std::isxdigit(c); });
}

// Of the escape that `text` starts with; 0 if it is not one.
std::size_t escape_length(std::string_view text) {
  if (!is_unicode_escape(text)) {
    return text.size() >= 2 && std::string_view("\"\\/bfnrt").find(text[1]) != text.npos ? 2 : 0;
  }
  const std::string high_byte = to_lower(text.substr(2, 2));
  if (high_byte < "d8" || high_byte > "df") {
    return 6;
  }
  const bool paired = high_byte < "dc" && is_unicode_escape(text.substr(6)) &&
                      to_lower(text.substr(8, 2)) >= "dc" && to_lower(text.substr(8, 2)) <= "df";
  return paired ? longest_escape : 0;
}

// Whether what seems to be a name is a sound name and further keys, or several whole events.
bool is_valid_up_to_ids(std::string_view name) {
  const std::string object = R"({"name": ")" + std::string(name) + R"("})";
  return nlohmann::json::accept("[" + object + "]") || name.find(R"("ph":)") != name.npos;
}

// A quick test that nearly every value fails. `text` ends in a zero.
bool may_be_a_word(const char* text) {
  text += *text == ' ' ? 1 : 0;
  text += *text == '-' ? 1 : 0;
  return (*text | 0x20) == 'i' || (*text | 0x20) == 'n';
}

}  // namespace

void JsonBytes::settle() noexcept {
  input_.skip(static_cast<std::size_t>(next_ - settled_));
  settled_ = next_;
}

// Returns the length of the escape or character there.
std::size_t JsonBytes::mend_at(std::size_t at) {
  const std::string_view rest = std::string_view(chunk_).substr(at);
  const bool escape = rest[0] == '\\';
  const std::size_t length = escape ? escape_length(rest) : utf8_length(rest);
  if (length == 0 || static_cast<unsigned char>(rest[0]) < ' ') {
    chunk_[at] = escape ? '/' : '?';
  }
  return std::max<std::size_t>(length, 1);
}

// `at` follows a colon. Returns where the scan goes on.
std::size_t JsonBytes::mend_value(std::size_t at) {
  const std::size_t begin = at + (chunk_[at] == ' ' ? 1 : 0);
  const std::string_view rest = std::string_view(chunk_).substr(begin, longest_escape);
  const std::string_view word = rest.substr(0, rest.find_first_of(",} \r\n"));
  const std::string_view bare = word.substr(word.starts_with('-') ? 1 : 0);
  if (bare != "N/A" && bare != "inf" && bare != "nan" && bare != "NaN" && bare != "Infinity") {
    return at;
  }
  std::fill_n(&chunk_[begin], word.size(), ' ');
  chunk_[begin] = '[';
  chunk_[begin + 1] = ']';
  return begin + word.size();
}

// The quote at `at` seems to end a string. If JSON cannot go on as the file does, it is taken for
// part of an event's name, which the profiler follows with "pid". Returns the string's real end.
std::size_t JsonBytes::mend_name(std::size_t at) {
  const std::string_view rest = std::string_view(chunk_).substr(at + 1, 4 * KiB);
  const std::size_t next = rest.find_first_not_of(" \t\r\n");
  if (next == rest.npos || std::string_view(",:]}").find(rest[next]) != rest.npos) {
    return at;
  }
  const std::size_t size = rest.find(after_name);
  if (size == rest.npos || rest.substr(0, size).find(R"("ph":)") != rest.npos) {
    return at;
  }
  std::replace(&chunk_[at], &chunk_[at + 1 + size], '"', '\'');
  return at + 1 + size;
}

// Empty if the line does not end within reach.
std::string_view JsonBytes::rest_of_line(std::size_t at) {
  if (line_end_ <= at) {
    line_end_ = chunk_.find('\n', at);
  }
  return line_end_ - at < longest_mend ? std::string_view(chunk_).substr(at, line_end_ - at) : "";
}

// The quote at `at` follows a slash, which is what the profiler makes of the backslash of an
// escaped quote. It was one if the line cannot go on as JSON. Returns the last such quote.
std::size_t JsonBytes::mend_escapes(std::size_t at) {
  const std::string_view line = rest_of_line(at + 1);
  bool in_string = false;
  bool sound = line.empty() || line.find_first_of(",:]} \t\r") == 0;
  for (std::size_t next = 0; next < line.size() && sound; ++next) {
    sound = in_string || line[next] != '/';
    in_string = in_string != (line[next] == '"');
    next += line[next] == '\\' ? 1 : 0;
  }
  if (sound || line.find(after_name) != line.npos) {
    return at;
  }
  const std::size_t end = at + 1 + line.size();
  std::size_t last = at;
  for (std::size_t next = at; next < end; ++next) {
    if (chunk_[next] == '"' && chunk_[next - 1] == '/') {
      chunk_[last = next] = '\'';
    }
  }
  return last;
}

// An event's name starts at `at`. The profiler ends that line with the process and the thread, so
// all before those is the name, whatever it has in it.
std::size_t JsonBytes::mend_line(std::size_t at) {
  const std::string_view line = rest_of_line(at);
  const std::size_t size = line.rfind(after_name);
  if (size == line.npos || line.substr(0, size).find('"') == line.npos) {
    return at;
  }
  const std::string_view ids = strip(line.substr(size + after_name.size()));
  if (!ids.ends_with(',') || ids.find(R"(, "tid": )") == ids.npos ||
      ids.find_first_not_of(R"(0123456789-, "tid:)") != ids.npos ||
      is_valid_up_to_ids(line.substr(0, size))) {
    return at;
  }
  std::replace(&chunk_[at], &chunk_[at + size], '"', '\'');
  return at + size;
}

bool JsonBytes::refill() {
  settle();
  if (since_value_ > max_text_size) {
    input_.fail(fmt::format("byte {}: a text or a gap is longer than {}, which is the limit",
                            input_.position(), format_size(max_text_size)));
  }
  chunk_ = input_.peek(json_chunk_size + longest_mend + 2 * longest_escape);
  const char* const text = chunk_.data();
  bool in_string = in_string_;
  line_end_ = 0;
  std::size_t at = 0;
  for (std::size_t size = std::min(chunk_.size(), json_chunk_size); at < size;) {
    const auto c = static_cast<unsigned char>(text[at]);
    if (c == '"') {
      if (in_string && at != 0 && text[at - 1] == '/') {
        size = std::max(size, mend_escapes(at) + 1);
      }
      if (in_string && text[at] == '"' && text[at + 1] != ':' && text[at + 1] != ',') {
        size = std::max(size, mend_name(at) + 1);
      } else if (!in_string && text[at + 1] == 'n' &&
                 chunk_.compare(at, name_key.size(), name_key) == 0) {
        size = std::max(size, mend_line(at + name_key.size()));
      } else if (!in_string && text[at + 1] == 'P' &&
                 chunk_.compare(at, empty_value.size(), empty_value) == 0) {
        chunk_[at + empty_value.size() - 2] = '0';
        size = std::max(size, at + empty_value.size());
      }
      in_string = in_string != (text[at++] == '"');
    } else if (in_string) {
      at += c >= ' ' && c < 0x80 && c != '\\' ? 1 : mend_at(at);
    } else {
      at = c == ':' && may_be_a_word(&text[at + 1]) ? mend_value(at + 1) : at + 1;
    }
  }
  in_string_ = in_string;
  settled_ = next_ = text;
  end_ = text + at;
  since_value_ += at;
  ran_out_ = at == 0;
  return !ran_out_;
}

}  // namespace tenure::trace
