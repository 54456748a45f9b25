// Plain data, as a pickle or JSON holds it: none, numbers, text, lists and dicts.
//
// A value that is shared is stored once, and nothing recurses, so a cycle can do no harm. Adding to
// a document enforces the limits on nesting and on values. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/input.hpp"

namespace tenure::trace {

struct Value {
  // A bool is an integer, bytes are text, and tuples and sets are lists. `other` is an integer that
  // 64 bits cannot hold.
  enum class Type : std::uint8_t { none, integer, negative, real, text, list, dict, other };

  Type type = Type::none;
  std::uint32_t size = 0;  // of text
  std::uint64_t bits = 0;  // an integer, in two's complement if negative; a double; or an index

  friend auto operator<=>(const Value&, const Value&) = default;
};

class Document {
 public:
  // How much it holds.
  struct Extent {
    std::size_t text = 0;
    std::size_t containers = 0;
    std::uint64_t values = 0;
  };

  // `input` is the file that it is read from, for its name, its size and the position.
  explicit Document(const Input& input) : input_(input) {}

  Value add_text(std::string_view text);
  Value add_container(Value::Type type);
  void add_items(Value container, std::span<const Value> items);

  // Whoever reads the file calls it for each value, also for one that is never added.
  void count_value();

  // Forgets what was added since `extent` was taken. Nothing that stays may refer to it.
  Extent extent() const noexcept { return {text_.size(), containers_.size(), values_}; }
  void shrink_to(const Extent& extent);

  // Empty for any other type.
  std::string_view text(Value value) const noexcept {
    return value.type == Value::Type::text ? std::string_view(&text_[value.bits], value.size) : "";
  }

  // A list's items, or a dict's keys and values in turn. Empty for any other type.
  std::span<const Value> items(Value value) const noexcept {
    return is_container(value) ? containers_[value.bits] : std::span<const Value>();
  }

  const Input& input() const noexcept { return input_; }
  [[noreturn]] void fail_too_deep() const;

 private:
  static bool is_container(Value value) noexcept {
    return value.type == Value::Type::list || value.type == Value::Type::dict;
  }

  const Input& input_;
  std::string text_;
  std::vector<std::vector<Value>> containers_;
  std::vector<std::uint8_t> depths_;  // by container
  std::uint64_t values_ = 0;
};

}  // namespace tenure::trace
