#include "trace/fields.hpp"

#include <bit>
#include <cmath>
#include <cstdlib>

#include <fmt/format.h>

#include "base/text.hpp"
#include "trace/limits.hpp"

namespace tenure::trace {

void Fields::fail(const std::string& reason) const {
  const std::string index = index_ ? fmt::format("[{}]", *index_) : "";
  document_.input().fail(fmt::format("{}{}: {}", where_, index, reason));
}

void Fields::out_of_range(std::string_view key) const {
  fail(fmt::format("'{}' is not a whole number in its range", key));
}

void Fields::count_visits(std::uint64_t count) {
  visits_ += count;
  if (visits_per_byte.exceeded(visits_, document_.input().position())) {
    fail(fmt::format(
        "shared references expand it to more than {} times its size, which is the limit",
        visits_per_byte.factor));
  }
}

Value Fields::find(Value dict, std::string_view key) {
  const std::span<const Value> items =
      document_.items(dict.type == Value::Type::dict ? dict : Value{});
  count_visits(1 + items.size() / 2);
  for (std::size_t i = 0; i < items.size(); i += 2) {
    if (items[i].size == key.size() && equals_ignoring_case(document_.text(items[i]), key)) {
      return items[i + 1];
    }
  }
  return {};
}

std::span<const Value> Fields::list(Value dict, std::string_view key) {
  const Value value = find(dict, key);
  if (value.type != Value::Type::list && value.type != Value::Type::none) {
    fail(fmt::format("'{}' is not a list", key));
  }
  return document_.items(value);
}

std::string_view Fields::name(Value dict, std::string_view key) {
  return document_.text(find(dict, key)).substr(0, max_name_size);
}

std::optional<double> Fields::real(Value dict, std::string_view key) {
  const Value value = find(dict, key);
  double number = NAN;
  if (value.type == Value::Type::integer) {
    number = static_cast<double>(value.bits);
  } else if (value.type == Value::Type::negative) {
    number = static_cast<double>(static_cast<std::int64_t>(value.bits));
  } else if (value.type == Value::Type::real) {
    number = std::bit_cast<double>(value.bits);
  } else if (value.type == Value::Type::text && value.size < 32) {
    const std::string_view text = document_.text(value);
    if (std::from_chars(text.begin(), text.end(), number).ptr != text.end()) {
      return std::nullopt;
    }
  }
  return std::abs(number) < 0x1p61 ? std::optional(number) : std::nullopt;
}

std::optional<std::int64_t> Fields::integer(Value dict, std::string_view key) {
  const std::optional<double> number = real(dict, key);
  return number ? std::optional(static_cast<std::int64_t>(*number)) : std::nullopt;
}

// A program that rewrites JSON may make a float or a text of any number.
Value Fields::whole(Value dict, std::string_view key, std::optional<std::uint64_t> fallback) {
  const Value value = find(dict, key);
  if (value.type == Value::Type::integer || value.type == Value::Type::negative) {
    return value;
  }
  if (value.type == Value::Type::none) {
    if (!fallback) {
      fail(fmt::format("'{}' is missing", key));
    }
    return {Value::Type::integer, 0, *fallback};
  }
  const std::optional<double> number = real(dict, key);
  if (!number || std::abs(*number) >= 0x1p53 || std::trunc(*number) != *number) {
    out_of_range(key);
  }
  return {*number < 0 ? Value::Type::negative : Value::Type::integer, 0,
          static_cast<std::uint64_t>(static_cast<std::int64_t>(*number))};
}

std::size_t Fields::size(Value dict, std::string_view key, std::optional<std::size_t> fallback) {
  const Value value = whole(dict, key, fallback);
  if (value.type == Value::Type::negative || value.bits > max_live_bytes) {
    out_of_range(key);
  }
  return value.bits;
}

std::int64_t Fields::signed_size(Value dict, std::string_view key) {
  const Value value = whole(dict, key, {});
  if ((value.type == Value::Type::negative ? -value.bits : value.bits) > max_live_bytes) {
    out_of_range(key);
  }
  return static_cast<std::int64_t>(value.bits);
}

std::uint64_t Fields::handle(Value dict, std::string_view key,
                             std::optional<std::uint64_t> fallback) {
  return whole(dict, key, fallback).bits;
}

}  // namespace tenure::trace
