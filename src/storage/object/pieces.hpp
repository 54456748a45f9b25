// Several ranges of host memory that are sent or received as one, so that a header and a block need
// no copy to join them. It owns nothing. Whoever only sends may make one of constant bytes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

namespace tenure::s3 {

class Pieces {
 public:
  Pieces() = default;
  explicit Pieces(std::span<const std::byte> bytes) { append(bytes); }
  explicit Pieces(std::string_view text) : Pieces(std::as_bytes(std::span(text))) {}

  void append(std::span<const std::byte> bytes) {
    spans_.emplace_back(const_cast<std::byte*>(bytes.data()), bytes.size());
    size_ += bytes.size();
  }

  std::size_t size() const noexcept { return size_; }

  // These three stop at the end, and the last two return how many bytes they copied.
  Pieces part(std::size_t offset, std::size_t size) const {
    Pieces result;
    visit(offset, size, [&](std::span<std::byte> bytes, std::size_t) { result.append(bytes); });
    return result;
  }

  std::size_t read(std::size_t offset, char* to, std::size_t size) const noexcept {
    return visit(offset, size, [&](std::span<std::byte> bytes, std::size_t done) {
      std::memcpy(to + done, bytes.data(), bytes.size());
    });
  }

  std::size_t write(std::size_t offset, std::string_view from) const noexcept {
    return visit(offset, from.size(), [&](std::span<std::byte> bytes, std::size_t done) {
      std::memcpy(bytes.data(), from.data() + done, bytes.size());
    });
  }

 private:
  template <typename Action>
  std::size_t visit(std::size_t offset, std::size_t size, Action action) const {
    std::size_t done = 0;
    for (const std::span<std::byte> span : spans_) {
      const std::size_t skipped = std::min(offset, span.size());
      offset -= skipped;
      if (const std::size_t count = std::min(size - done, span.size() - skipped); count != 0) {
        action(span.subspan(skipped, count), done);
        done += count;
      }
    }
    return done;
  }

  std::vector<std::span<std::byte>> spans_;
  std::size_t size_ = 0;
};

}  // namespace tenure::s3
