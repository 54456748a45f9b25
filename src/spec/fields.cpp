#include "spec/fields.hpp"

#include <algorithm>
#include <array>

#include "base/home.hpp"
#include "base/text.hpp"
#include "spec/spec_error.hpp"

namespace tenure {

std::optional<bool> parse_flag(std::string_view text) {
  const std::string value = to_lower(text);
  if (value == "on" || value == "true" || value == "yes" || value == "1") {
    return true;
  }
  if (value == "off" || value == "false" || value == "no" || value == "0") {
    return false;
  }
  return std::nullopt;
}

std::string text_of(const Spec::Option& option) {
  constexpr std::array<std::string_view, 6> paths{"dir",    "path",    "plan",
                                                  "record", "ca_file", "socket"};
  const bool is_path = std::find(paths.begin(), paths.end(), option.key) != paths.end();
  return is_path ? expand_home(option.value) : option.value;
}

Fields::Fields(const Spec& spec, const Shape& shape) : spec_(spec) {
  if (spec.index.value_or(0) != 0 && !shape.indexed) {
    refuse_spec(spec.column, quote(spec.name) + " takes no index");
  }
  if (spec.arguments.size() > shape.max_arguments) {
    const Spec& extra = spec.arguments[shape.max_arguments];
    refuse_spec(extra.column, quote(spec.name) + " has no use for the argument " +
                                  quote(extra.name) + "; options are written key=value");
  }
  for (const Spec::Option& option : spec.options) {
    if (std::find(shape.keys.begin(), shape.keys.end(), option.key) == shape.keys.end()) {
      refuse_spec(option.column,
                  quote(spec.name) + " has no key " + quote(option.key) + "; " +
                      (shape.keys.empty() ? "it takes none" : suggest(option.key, shape.keys)));
    }
  }
}

const Spec::Option* Fields::find(std::string_view key) const {
  const auto option = std::find_if(spec_.options.begin(), spec_.options.end(),
                                   [&](const Spec::Option& other) { return other.key == key; });
  return option != spec_.options.end() ? &*option : nullptr;
}

std::optional<std::size_t> Fields::size(std::string_view key) const {
  const Spec::Option* option = find(key);
  if (option == nullptr) {
    return std::nullopt;
  }
  try {
    return parse_size(option->value);
  } catch (const Error& error) {
    refuse_spec(option->column, option->key + ": " + error.what());
  }
}

std::optional<int> Fields::number(std::string_view key) const {
  const Spec::Option* option = find(key);
  if (option == nullptr) {
    return std::nullopt;
  }
  int value = 0;
  const char* end = option->value.data() + option->value.size();
  const auto result = std::from_chars(option->value.data(), end, value);
  if (result.ec != std::errc{} || result.ptr != end || value < 0) {
    refuse_spec(option->column,
                option->key + ": " + quote(option->value) + " is not a whole number");
  }
  return value;
}

std::string Fields::text(std::string_view key) const {
  const Spec::Option* option = find(key);
  if (option == nullptr) {
    refuse_spec(spec_.column, quote(spec_.name) + " needs the key " + quote(key));
  }
  return text_of(*option);
}

std::string Fields::text_or(std::string_view key, const std::string& usual) const {
  return find(key) != nullptr ? text(key) : usual;
}

std::optional<bool> Fields::flag(std::string_view key) const {
  const Spec::Option* option = find(key);
  if (option == nullptr) {
    return std::nullopt;
  }
  if (const std::optional<bool> value = parse_flag(option->value)) {
    return value;
  }
  refuse_spec(option->column, option->key + ": " + quote(option->value) + " is not on or off");
}

}  // namespace tenure
