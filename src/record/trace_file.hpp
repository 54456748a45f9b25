// Gets the lines of a trace into a file so that it can be replayed at any moment. Not thread-safe.
//
// Each write to a regular file ends with the record `unfinished`, which the next one overwrites. A
// line is written at once while that takes a small share of the time, and otherwise waits for the
// clock's next tick or a full buffer. Mapping the file would lose nothing, but would turn a full
// disk or a truncated file into SIGBUS.
#pragma once

#include <array>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "record/claim.hpp"
#include "tenure/size.hpp"

namespace tenure {

class TraceFile {
 public:
  // Of a tag or a site. Longer ones are cut.
  static constexpr std::size_t max_text_size = 4096;

  // Writes the header. Throws `io`.
  TraceFile(Claim claim, std::string_view description);

  const std::string& path() const noexcept { return claim_.path; }

  // These build a line, which may have one `text`.
  TraceFile& words(std::string_view words) noexcept {
    size_ += words.copy(buffer_.data() + size_, words.size());
    return *this;
  }

  TraceFile& number(std::uint64_t value, int base = 10) noexcept {
    char* const at = buffer_.data() + size_;
    size_ += static_cast<std::size_t>(std::to_chars(at, at + 20, value, base).ptr - at);
    return *this;
  }

  TraceFile& text(std::string_view text) noexcept;

  // These throw `io`, after which the file has all earlier writes and must only be abandoned.
  void end_line();
  void flush();
  void finish();

  void abandon() noexcept { give_up(claim_); }

  // For a process that may have closed the descriptor, and have another file by its number.
  void disown() noexcept { claim_.file.release(); }

 private:
  static constexpr std::size_t full_size = 64 * KiB;

  void write(std::string_view last_record);

  Claim claim_;
  std::uint64_t offset_ = 0;               // of the last record
  std::chrono::nanoseconds paid_until_{};  // by the writes so far, at their steady rate
  std::size_t size_ = 0;
  std::array<char, full_size + 4 * max_text_size> buffer_{};
};

}  // namespace tenure
