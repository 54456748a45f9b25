#include "trace/pickle_writer.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/text.hpp"

namespace tenure::trace {

PickleWriter::PickleWriter() {
  put(Opcode::proto, 4, 1);
}

void PickleWriter::put(Opcode opcode, std::uint64_t argument, int size) {
  bytes_ += static_cast<char>(opcode);
  for (int byte = 0; byte < size; ++byte) {
    bytes_ += static_cast<char>(argument >> 8 * byte);
  }
}

void PickleWriter::value(std::uint64_t number) {
  const auto bits = static_cast<int>(std::bit_width(number));
  if (bits <= 8) {
    put(Opcode::binint1, number, 1);
  } else if (bits <= 31) {
    put(Opcode::binint, number, 4);
  } else {
    const int size = bits / 8 + 1;  // with room for a sign bit
    put(Opcode::long1, static_cast<std::uint64_t>(size), 1);
    for (int byte = 0; byte < size; ++byte, number >>= 8) {
      bytes_ += static_cast<char>(number);
    }
  }
}

void PickleWriter::value(std::string_view text) {
  auto known = texts_.find(text);
  if (known == texts_.end()) {
    known = texts_.emplace(text, 0).first;
  }
  shared(known->second, [&] {
    const bool is_short = text.size() < 256;
    put(is_short ? Opcode::short_binunicode : Opcode::binunicode, text.size(), is_short ? 1 : 4);
    while (!text.empty()) {
      const std::size_t length = utf8_length(text);
      bytes_ += length != 0 ? text.substr(0, length) : "?";
      text.remove_prefix(std::max<std::size_t>(length, 1));
    }
  });
}

void PickleWriter::real(double number) {
  put(Opcode::binfloat, __builtin_bswap64(std::bit_cast<std::uint64_t>(number)), 8);
}

void PickleWriter::pair(std::uint64_t first, std::uint64_t second) {
  value(first);
  value(second);
  put(Opcode::tuple2);
}

void PickleWriter::container(Opcode empty, Opcode add, const std::function<void()>& items) {
  put(empty);
  put(Opcode::mark);
  const std::size_t size = bytes_.size();
  const std::size_t outer = std::exchange(batched_, 0);
  items();
  batched_ = outer;
  if (bytes_.size() == size) {
    bytes_.pop_back();
  } else {
    put(add);
  }
}

void PickleWriter::list(const std::function<void()>& items) {
  container(Opcode::empty_list, Opcode::appends, items);
}

void PickleWriter::dict(const std::function<void()>& items) {
  container(Opcode::empty_dict, Opcode::setitems, items);
}

void PickleWriter::dict_item(const std::function<void()>& items) {
  constexpr std::size_t batch_size = 1000;  // as Python's
  if (batched_ == batch_size) {
    put(Opcode::appends);
    put(Opcode::mark);
    batched_ = 0;
  }
  ++batched_;
  dict(items);
}

void PickleWriter::shared(std::uint32_t& reference, const std::function<void()>& write) {
  if (reference == 0) {
    write();
    put(Opcode::memoize);
    reference = ++remembered_;
  } else if (reference <= 256) {
    put(Opcode::binget, reference - 1, 1);
  } else {
    put(Opcode::long_binget, reference - 1, 4);
  }
}

std::string PickleWriter::finish() && {
  put(Opcode::stop);
  return std::move(bytes_);
}

}  // namespace tenure::trace
