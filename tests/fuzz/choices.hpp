// A fuzzer's input, read as a series of choices. Past its end, each choice is the first.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "tenure/size.hpp"

namespace tenure::test {

class Choices {
 public:
  explicit Choices(std::string_view input) : input_(input) {}

  bool done() const { return input_.empty(); }

  // It takes one byte, so bounds above 256 are not reached.
  std::size_t below(std::size_t bound) {
    if (done()) {
      return 0;
    }
    const auto byte = static_cast<unsigned char>(input_.front());
    input_.remove_prefix(1);
    return byte % bound;
  }

  bool one_in(std::size_t count) { return below(count) == count - 1; }

  template <typename T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }

  // From 1 byte to 16 units: round ones, their neighbours, and few enough that they come back.
  std::size_t size(std::size_t unit) {
    const std::size_t choice = below(256);
    const std::size_t round = (1 + choice % 16) * (unit >> one_of({0, 0, 0, 2, 5, 9, 13}));
    return std::max<std::size_t>(round, 2) + (choice >= 224 ? 1 : 0) - (choice / 32 == 6 ? 1 : 0);
  }

  template <typename T>
  T remove_one(std::vector<T>& items) {
    std::swap(items[below(items.size())], items.back());
    T item = std::move(items.back());
    items.pop_back();
    return item;
  }

 private:
  std::string_view input_;
};

}  // namespace tenure::test
