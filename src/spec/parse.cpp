// The grammar of specs, in both directions.
#include <algorithm>
#include <charconv>
#include <ostream>
#include <utility>

#include "base/text.hpp"
#include "spec/spec_error.hpp"
#include "tenure/spec.hpp"

namespace tenure {
namespace {

constexpr int max_depth = 16;
constexpr std::string_view value_stops = ",()";

bool is_name_character(char c) {
  return (to_lower(c) >= 'a' && to_lower(c) <= 'z') || is_digit(c) || c == '_' || c == '-';
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Spec parse() {
    Spec spec = parse_rest(parse_name(), 1);
    if (skip_spaces(); !at_end()) {
      expected("the end");
    }
    return spec;
  }

 private:
  struct Name {
    std::string text;
    std::size_t column;
  };

  bool at_end() const { return position_ == text_.size(); }

  void skip_spaces() {
    while (!at_end() && is_space(text_[position_])) {
      ++position_;
    }
  }

  bool accept(char c) {
    skip_spaces();
    const bool found = !at_end() && text_[position_] == c;
    position_ += found ? 1 : 0;
    return found;
  }

  [[noreturn]] void expected(const std::string& what) const {
    refuse_spec(position_ + 1, "expected " + what + ", found " +
                                   (at_end() ? "the end" : quote(text_.substr(position_, 1))));
  }

  Name parse_name() {
    skip_spaces();
    const std::size_t start = position_;
    while (!at_end() && is_name_character(text_[position_])) {
      ++position_;
    }
    if (position_ == start) {
      expected("a name");
    }
    return {to_lower(text_.substr(start, position_ - start)), start + 1};
  }

  int parse_index() {
    skip_spaces();
    int index = 0;
    const char* first = text_.data() + position_;
    const auto [last, status] = std::from_chars(first, text_.data() + text_.size(), index);
    if (status != std::errc{} || index < 0) {
      expected("an index such as 0");
    }
    position_ += static_cast<std::size_t>(last - first);
    return index;
  }

  // A quote inside quotes is written twice.
  std::string parse_quoted(char mark) {
    std::string value;
    for (;;) {
      const std::size_t close = text_.find(mark, position_);
      if (close == std::string_view::npos) {
        position_ = text_.size();
        expected("a closing quote");
      }
      value += text_.substr(position_, close - position_);
      position_ = close + 1;
      if (at_end() || text_[position_] != mark) {
        return value;
      }
      value += text_[position_++];
    }
  }

  std::string parse_value() {
    for (const char mark : {'"', '\''}) {
      if (accept(mark)) {
        return parse_quoted(mark);
      }
    }
    const std::size_t end = std::min(text_.find_first_of(value_stops, position_), text_.size());
    const std::string_view value = strip(text_.substr(position_, end - position_));
    if (value.empty()) {
      expected("a value");
    }
    position_ = end;
    return std::string(value);
  }

  void parse_item(Spec& spec, int depth) {
    Name name = parse_name();
    if (!accept('=')) {
      spec.arguments.push_back(parse_rest(std::move(name), depth + 1));
      return;
    }
    for (const Spec::Option& option : spec.options) {
      if (option.key == name.text) {
        refuse_spec(name.column, quote(name.text) + " is given twice");
      }
    }
    spec.options.push_back({std::move(name.text), parse_value(), name.column});
  }

  Spec parse_rest(Name name, int depth) {
    if (depth > max_depth) {
      refuse_spec(name.column, "it is nested more than " + std::to_string(max_depth) + " deep");
    }
    Spec spec{.name = std::move(name.text), .column = name.column};
    if (accept(':')) {
      spec.index = parse_index();
    }
    if (!accept('(')) {
      return spec;
    }
    while (!accept(')')) {
      parse_item(spec, depth);
      if (!accept(',') && (at_end() || text_[position_] != ')')) {
        expected("',' or ')'");
      }
    }
    return spec;
  }

  std::string_view text_;
  std::size_t position_ = 0;
};

std::string value_text(const std::string& value) {
  if (!value.empty() && strip(value) == value && value.find_first_of(",()\"'") == value.npos) {
    return value;
  }
  std::string text = "\"";
  for (const char c : value) {
    text.append(c == '"' ? 2 : 1, c);
  }
  return text + '"';
}

}  // namespace

Spec Spec::parse(std::string_view text) {
  return Parser(text).parse();
}

void Spec::set(std::string_view key, std::string value) {
  std::string lower = to_lower(key);
  std::erase_if(options, [&](const Option& option) { return option.key == lower; });
  options.push_back({std::move(lower), std::move(value)});
}

std::string to_string(const Spec& spec) {
  std::string items;
  for (const Spec& argument : spec.arguments) {
    items += ", " + to_string(argument);
  }
  for (const Spec::Option& option : spec.options) {
    items += ", " + option.key + "=" + value_text(option.value);
  }
  return spec.name + (spec.index ? ":" + std::to_string(*spec.index) : "") +
         (items.empty() ? "" : "(" + items.substr(2) + ")");
}

std::ostream& operator<<(std::ostream& out, const Spec& spec) {
  return out << to_string(spec);
}

}  // namespace tenure
