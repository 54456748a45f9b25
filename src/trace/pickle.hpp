// Plain data from a Python pickle: None, numbers, text, lists and dicts.
//
// Nothing is ever imported or called: the reader has no code for that, and an opcode that asks for
// it is an error. A value that the pickle shares is stored once, and nothing recurses, so neither
// nesting nor cycles can do harm.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/input.hpp"

namespace tenure::trace {

struct Value {
  // A bool is an integer, bytes are text, and tuples and sets are lists. `other` is a float, or an
  // integer that 64 bits cannot hold.
  enum class Type : std::uint8_t { none, integer, negative, text, list, dict, other };

  Type type = Type::none;
  std::uint32_t size = 0;  // of text
  std::uint64_t bits = 0;  // an integer, in two's complement if negative; otherwise an index
};

class Pickle {
 public:
  static bool recognise(Input& input);
  static Pickle read(Input& input);

  Value root() const noexcept { return root_; }

  // Empty for any other type.
  std::string_view text(Value value) const noexcept;

  // A list's items, or a dict's keys and values in turn. Empty for any other type.
  std::span<const Value> items(Value value) const noexcept;

 private:
  friend class Unpickler;

  Value root_;
  std::string text_;
  std::vector<std::vector<Value>> containers_;
};

}  // namespace tenure::trace
