// Takes typed values out of a document's dicts, and says where one is missing or wrong. Keys ignore
// letter case. It also enforces the limit on visits, since shared references let a small pickle
// describe a huge snapshot. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "trace/document.hpp"

namespace tenure::trace {

class Fields {
 public:
  explicit Fields(const Document& document) : document_(document) {}

  const Document& document() const noexcept { return document_; }

  // What errors name from now on: "list[index]".
  void enter(std::string list) {
    where_ = std::move(list);
    index_.reset();
  }
  void at(std::size_t index) noexcept { index_ = index; }
  [[noreturn]] void fail(const std::string& reason) const;

  void count_visits(std::uint64_t count);

  // Of type `none` if the key is missing, or if `dict` is not one.
  Value find(Value dict, std::string_view key);
  bool has(Value dict, std::string_view key) { return find(dict, key).type != Value::Type::none; }

  // Empty if it is missing.
  std::span<const Value> list(Value dict, std::string_view key);

  // These are for what a file can do without: a value of another type counts as missing.
  std::string_view name(Value dict, std::string_view key);  // cut to `max_name_size`
  std::optional<double> real(Value dict, std::string_view key);
  std::optional<std::int64_t> integer(Value dict, std::string_view key);

  // Without a fallback, a missing key is an error. A handle, or address, may be written as signed.
  std::size_t size(Value dict, std::string_view key, std::optional<std::size_t> fallback = {});
  std::int64_t signed_size(Value dict, std::string_view key);
  std::uint64_t handle(Value dict, std::string_view key,
                       std::optional<std::uint64_t> fallback = {});

 private:
  Value whole(Value dict, std::string_view key, std::optional<std::uint64_t> fallback);
  [[noreturn]] void out_of_range(std::string_view key) const;

  const Document& document_;
  std::uint64_t visits_ = 0;
  std::string where_ = "the top level";
  std::optional<std::size_t> index_;
};

}  // namespace tenure::trace
