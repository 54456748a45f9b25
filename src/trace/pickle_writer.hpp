// Writes a pickle of plain data, with only the opcodes that Python itself uses for a memory
// snapshot, since PyTorch's viewer has a small unpickler of its own. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "trace/pickle_opcodes.hpp"

namespace tenure::trace {

class PickleWriter {
 public:
  PickleWriter();

  void value(std::uint64_t number);
  void value(std::string_view text);  // a byte that is not UTF-8 becomes '?'
  void boolean(bool truth) { put(truth ? Opcode::newtrue : Opcode::newfalse); }
  void real(double number);
  void pair(std::uint64_t first, std::uint64_t second);

  template <typename Item>
  void field(std::string_view key, const Item& item) {
    value(key);
    value(item);
  }

  // `items` writes the values, or the keys and values in turn.
  void list(const std::function<void()>& items);
  void dict(const std::function<void()>& items);

  // A dict in a list of any length. Such a list is written in batches, since PyTorch's viewer
  // passes the items of one opcode as the arguments of a call, and too many overflow its stack.
  void dict_item(const std::function<void()>& items);

  // Has `write` write one value if `reference` is 0, and sets it; afterwards refers to that value.
  void shared(std::uint32_t& reference, const std::function<void()>& write);

  std::string finish() &&;

 private:
  void put(Opcode opcode, std::uint64_t argument = 0, int size = 0);
  void container(Opcode empty, Opcode add, const std::function<void()>& items);

  std::string bytes_;
  std::size_t batched_ = 0;  // items since the innermost mark
  std::uint32_t remembered_ = 0;
  std::map<std::string, std::uint32_t, std::less<>> texts_;
};

}  // namespace tenure::trace
