#include "cli/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "base/text.hpp"
#include "tenure/size.hpp"

namespace tenure::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds first_delay{500};
constexpr std::chrono::milliseconds redraw_delay{100};
constexpr std::string_view erase_line = "\r\x1b[K";

bool can_redraw() {
  const char* terminal = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  return ::isatty(STDERR_FILENO) == 1 &&
         (terminal == nullptr || terminal != std::string_view("dumb"));
}

// A line that wraps could not be erased.
std::size_t usable_columns() {
  winsize size{};
  const bool known = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0;
  return known ? size.ws_col - 1U : 79;
}

}  // namespace

Progress::Progress(std::string_view label, Unit unit)
    : label_(label), unit_(unit), on_terminal_(can_redraw()), next_(Clock::now() + first_delay) {}

Progress::~Progress() {
  if (drawn_) {
    std::cerr << erase_line;
  }
}

void Progress::update(std::uint64_t done, std::uint64_t total) {
  if (!due()) {
    return;
  }
  const auto amount = [&](std::uint64_t count) {
    return unit_ == Unit::bytes ? format_size(count) : std::to_string(count);
  };
  if (total == 0) {
    draw(amount(done));
    return;
  }
  const double share = static_cast<double>(std::min(done, total)) / static_cast<double>(total);
  draw(std::to_string(static_cast<int>(100 * share)) + "% of " + amount(total));
}

void Progress::update(std::string_view text) {
  if (due()) {
    draw(text);
  }
}

std::function<void(std::uint64_t, std::uint64_t)> Progress::callback() {
  return [this](std::uint64_t done, std::uint64_t total) { update(done, total); };
}

bool Progress::due() const {
  return on_terminal_ && Clock::now() >= next_;
}

void Progress::draw(std::string_view text) {
  const std::string line = printable(label_ + ": " + std::string(text));
  std::cerr << std::string(erase_line) + line.substr(0, usable_columns());
  drawn_ = true;
  next_ = Clock::now() + redraw_delay;
}

}  // namespace tenure::cli
