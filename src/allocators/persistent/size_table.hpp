// The size classes of a pool: in order for walking, and behind an open-addressed index, at most a
// quarter full, for finding one in constant time. Classes never move. Not thread-safe.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <functional>
#include <map>
#include <vector>

#include "allocators/persistent/slot.hpp"

namespace tenure::persistent {

class SizeTable {
 public:
  using Classes = std::map<std::size_t, SizeClass, std::greater<>>;  // the largest first

  Classes& classes() noexcept { return classes_; }
  const Classes& classes() const noexcept { return classes_; }

  SizeClass* find(std::size_t padded) const noexcept { return index_[locate(padded)].size_class; }

  // The same, but a run of one size skips the hash.
  SizeClass* find_again(std::size_t padded) noexcept {
    if (recent_.padded != padded) {
      recent_ = index_[locate(padded)];
    }
    return recent_.size_class;
  }

  // Changes no class if it throws.
  SizeClass& find_or_add(std::size_t padded) {
    if (SizeClass* found = find(padded)) {
      return *found;
    }
    if (4 * classes_.size() >= index_.size()) {
      index_.resize(2 * index_.size());
      --shift_;
      reindex();
    }
    SizeClass& added = classes_.emplace(padded, SizeClass{.padded = padded}).first->second;
    index_[locate(padded)] = {padded, &added};
    return added;
  }

  void drop_empty_classes() noexcept {
    if (std::erase_if(classes_, [](const auto& entry) { return entry.second.total == 0; }) != 0) {
      reindex();
    }
  }

 private:
  struct Entry {
    std::size_t padded = 0;
    SizeClass* size_class = nullptr;
  };

  static constexpr std::size_t first_size = 16;

  // One multiplication would leave the multiples of some strides in long runs.
  std::size_t locate(std::size_t padded) const noexcept {
    constexpr std::size_t golden = 0x9e3779b97f4a7c15;
    const std::size_t mixed = padded * golden;
    std::size_t at = (mixed ^ mixed >> 32) * golden >> shift_;
    while (index_[at].padded != padded && index_[at].padded != 0) {
      at = (at + 1) & (index_.size() - 1);
    }
    return at;
  }

  void reindex() noexcept {
    recent_ = {};
    std::fill(index_.begin(), index_.end(), Entry{});
    for (auto& [padded, size_class] : classes_) {
      index_[locate(padded)] = {padded, &size_class};
    }
  }

  Entry recent_;
  std::vector<Entry> index_ = std::vector<Entry>(first_size);
  int shift_ = 64 - std::countr_zero(first_size);
  Classes classes_;
};

}  // namespace tenure::persistent
