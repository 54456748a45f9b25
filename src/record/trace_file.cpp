#include "record/trace_file.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <optional>
#include <utility>

#include "base/json_string.hpp"
#include "base/text.hpp"
#include "os/lock.hpp"

namespace tenure {
namespace {

constexpr std::string_view unfinished_record = "unfinished\n";

// Lines are written one by one up to this rate, and in bursts of up to a second's worth.
constexpr std::chrono::microseconds write_interval{250};
constexpr std::chrono::seconds write_burst{1};

std::chrono::nanoseconds coarse_time() noexcept {
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Returns an errno, or 0. A closed pipe and a limit on file size each raise a signal that would end
// the process, so those are held back and taken.
int write_without_signals(int descriptor, std::string_view bytes,
                          std::optional<std::uint64_t> offset) noexcept {
  sigset_t held;
  sigset_t earlier;
  ::sigemptyset(&held);
  ::sigaddset(&held, offset ? SIGXFSZ : SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &held, &earlier);
  int error = 0;
  for (std::size_t done = 0; done < bytes.size() && error == 0;) {
    const std::string_view rest = bytes.substr(done);
    const ssize_t count =
        offset ? ::pwrite(descriptor, rest.data(), rest.size(), static_cast<off_t>(*offset + done))
               : ::write(descriptor, rest.data(), rest.size());
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count == 0 || errno != EINTR) {
      error = count == 0 ? EIO : errno;
    }
  }
  if (error == EPIPE || error == EFBIG) {
    const timespec no_wait{};
    ::sigtimedwait(&held, nullptr, &no_wait);
  }
  ::pthread_sigmask(SIG_SETMASK, &earlier, nullptr);
  return error;
}

}  // namespace

TraceFile::TraceFile(Claim claim, std::string_view description) : claim_(std::move(claim)) {
  words("tenure-trace 1\n# ").words(printable(description.substr(0, max_text_size))).words("\n");
  flush();
}

TraceFile& TraceFile::text(std::string_view text) noexcept {
  constexpr std::string_view digits = "0123456789ABCDEF";
  for (text = text.substr(0, max_text_size); !text.empty();) {
    const auto c = static_cast<unsigned char>(text.front());
    const std::size_t length =
        c <= ' ' || c == '#' || c == '%' || c == 0x7f ? 0 : utf8_length(text);
    if (length == 0) {
      words("%").words(digits.substr(c / 16, 1)).words(digits.substr(c % 16, 1));
    } else {
      words(text.substr(0, length));
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return *this;
}

void TraceFile::end_line() {
  words("\n");
  const std::chrono::nanoseconds now = coarse_time();
  if (paid_until_ < now) {
    paid_until_ = std::max(paid_until_, now - write_burst) + write_interval;
    flush();
  } else if (size_ >= full_size || fork_depth() != 0) {  // a forked child usually ends by _exit
    flush();
  }
}

void TraceFile::flush() {
  write(claim_.regular ? unfinished_record : "");
}

void TraceFile::finish() {
  words("end\n").write("");
  if (claim_.regular && ::ftruncate(claim_.file.descriptor(), static_cast<off_t>(offset_)) != 0) {
    throw system_error(ErrorCode::io, "cannot record to '" + printable(path()) + "'", errno);
  }
  give_up(claim_);
}

void TraceFile::write(std::string_view last_record) {
  if (!is_intact(claim_)) {
    disown();
    throw Error(ErrorCode::io,
                "cannot record to '" + printable(path()) + "': the program has closed the file");
  }
  const std::size_t lines = size_;
  words(last_record);
  const int descriptor = claim_.file.descriptor();
  const int error = write_without_signals(descriptor, {buffer_.data(), std::exchange(size_, 0)},
                                          claim_.regular ? std::optional(offset_) : std::nullopt);
  if (error == 0) {
    offset_ += lines;
    return;
  }
  // Back to the file as it was, for which there was room.
  const std::string_view ending = offset_ != 0 ? unfinished_record : "";
  if (claim_.regular && ::ftruncate(descriptor, static_cast<off_t>(offset_ + ending.size())) == 0) {
    write_without_signals(descriptor, ending, offset_);
  }
  throw system_error(ErrorCode::io, "cannot record to '" + printable(path()) + "'", error);
}

}  // namespace tenure
