// A plain model of which offsets are taken.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>

namespace tenure::test {

class Extents {
 public:
  // False if it overlaps one that is there.
  bool add(std::uint64_t offset, std::uint64_t size) {
    const auto next = ends_.lower_bound(offset);
    if ((next != ends_.end() && next->first < offset + size) ||
        (next != ends_.begin() && std::prev(next)->second > offset)) {
      return false;
    }
    ends_[offset] = offset + size;
    return true;
  }

  void remove(std::uint64_t offset) { ends_.erase(offset); }
  const std::map<std::uint64_t, std::uint64_t>& ends() const { return ends_; }

 private:
  std::map<std::uint64_t, std::uint64_t> ends_;
};

}  // namespace tenure::test
