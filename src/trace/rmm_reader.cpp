#include "trace/rmm_reader.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <deque>
#include <map>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include "base/csv.hpp"
#include "trace/limits.hpp"
#include "trace/line_reader.hpp"
#include "trace/trace_builder.hpp"

namespace tenure::trace {
namespace {

// "22:30:49.650739", in microseconds since midnight. A spreadsheet may have dropped the hours,
// and early versions put a colon before the fraction.
std::optional<std::int64_t> time_of_day(std::string_view text) {
  std::string decimal(text);
  std::replace(decimal.begin(), decimal.end(), ',', '.');
  if (std::count(text.begin(), text.end(), ':') == 3) {
    decimal[decimal.rfind(':')] = '.';
  }
  double seconds = 0;
  for (std::string_view rest = decimal;; rest.remove_prefix(1)) {
    double part = 0;
    const auto [end, status] =
        std::from_chars(rest.begin(), rest.end(), part, std::chars_format::fixed);
    rest = {end, rest.end()};
    seconds = seconds * 60 + part;
    if (status != std::errc{} || !(part >= 0 && seconds < 1e9) ||
        (!rest.empty() && rest[0] != ':')) {
      return std::nullopt;
    }
    if (rest.empty()) {
      return std::llround(seconds * 1e6);
    }
  }
}

class RmmReader {
 public:
  explicit RmmReader(Input& input)
      : input_(input),
        lines_(input),
        csv_(input.name(),
             {{{"Action"}}, {{"Pointer"}}, {{"Size"}}, {{"Stream"}, false}, {{"Time"}, false}}) {}

  Trace read(std::optional<int> device) && {
    while (const std::optional<std::string_view> line = lines_.next()) {
      if (csv_.take(*line) && !is_partial()) {
        read_row();
      }
    }
    csv_.finish();
    // A log is of one device, and does not say which.
    choose_device(input_, {{std::max(device.value_or(0), 0), 1}}, device, builder_.trace());
    for (const auto& [address, row] : from_before_) {
      allocate(row);
    }
    builder_.end_start();
    for (; !rows_.empty(); rows_.pop_front()) {
      play(rows_.front());
    }
    Trace trace = std::move(builder_).finish();
    trace.format = rmm_format;
    trace.finished = !cut_short_;
    add_caveats(trace.caveats);
    return trace;
  }

 private:
  enum Column : std::size_t { action, pointer, size, stream, time };
  enum class Kind : std::uint8_t { allocate, free, failure };

  struct Row {
    Kind kind = Kind::allocate;
    Address address = 0;
    std::size_t size = 0;
    Stream stream;
    std::int64_t time = 0;
  };

  // RMM buffers its log, so that of a program that was killed stops in the middle of a row.
  bool is_partial() {
    const std::string_view handle = csv_.text(stream);
    const bool stream_is_last = csv_.position(stream) + 1 == csv_.header().size();
    cut_short_ = !lines_.line_ended() && stream_is_last && (handle.empty() || handle == "0x");
    return cut_short_;
  }

  std::uint64_t hexadecimal(Column column) const {
    std::string_view digits = csv_.text(column);
    if (equals_ignoring_case(digits, "(nil)")) {
      return 0;
    }
    digits.remove_prefix(equals_ignoring_case(digits.substr(0, 2), "0x") ? 2 : 0);
    std::uint64_t value = 0;
    const auto [end, status] = std::from_chars(digits.begin(), digits.end(), value, 16);
    if (status != std::errc{} || end != digits.end()) {
      csv_.fail(fmt::format("{} {} is not a hexadecimal number of up to 64 bits",
                            column == pointer ? "Pointer" : "Stream", quote(csv_.text(column))));
    }
    return value;
  }

  Kind kind() const {
    const std::string word = to_lower(csv_.text(action));
    if (word != "allocate" && word != "free" && word != "allocate failure") {
      csv_.fail(fmt::format("unknown Action {}; {}", quote(csv_.text(action)),
                            suggest(word, {"allocate", "free", "allocate failure"})));
    }
    return word == "allocate" ? Kind::allocate : word == "free" ? Kind::free : Kind::failure;
  }

  // A request may have failed because its size had wrapped around.
  std::size_t requested(Kind kind) {
    const std::string_view text = csv_.text(size);
    std::size_t bytes = 0;
    const auto [end, status] = std::from_chars(text.begin(), text.end(), bytes);
    if (kind == Kind::failure && status == std::errc{} && end == text.end()) {
      return bytes;
    }
    bytes = static_cast<std::size_t>(csv_.whole(size));
    if (bytes > max_live_bytes) {
      csv_.fail(fmt::format("Size {} is not between 0 and 64 PiB", quote(text)));
    }
    return bytes;
  }

  // The log has no dates, so a long step back is midnight.
  std::int64_t clock() {
    constexpr std::int64_t day = std::int64_t{86'400} * 1'000'000;
    const std::optional<std::int64_t> now =
        has_times_ ? time_of_day(csv_.text(time)) : std::nullopt;
    has_times_ = now.has_value();
    if (now) {
      const std::int64_t step = *now - std::exchange(last_time_, *now);
      midnights_ += step < -day / 2 ? 1 : step > day / 2 && midnights_ != 0 ? -1 : 0;
      has_times_ = midnights_ < 100'000;
    }
    return last_time_ + midnights_ * day;
  }

  // The size in a free is whatever the caller passed, which may be 0.
  bool frees_a_live_block(const Row& row) const {
    const auto live = live_.find(row.address);
    return row.kind == Kind::free && live != live_.end() && live->second;
  }

  void read_row() {
    Row row;
    row.kind = kind();
    row.address = row.kind == Kind::failure ? 0 : hexadecimal(pointer);
    row.size = requested(row.kind);
    row.stream = {csv_.position(stream) == csv::Reader::absent ? 0 : hexadecimal(stream)};
    row.time = clock();

    if (row.kind != Kind::failure) {
      if (row.address == 0 || (row.size == 0 && !frees_a_live_block(row))) {
        return;
      }
      const auto [live, is_new] = live_.try_emplace(row.address, row.kind == Kind::free);
      if (is_new && row.kind == Kind::free) {
        from_before_[row.address] = row;
      }
      unpaired_ += live->second == (row.kind == Kind::allocate) ? 1 : 0;
      live->second = row.kind == Kind::allocate;
    }
    rows_.push_back(row);
  }

  void allocate(const Row& row) {
    builder_.free(row.address);
    if (builder_.allocate(row.address, row.size, row.stream, {}, row.address) !=
        TraceBuilder::Outcome::done) {
      input_.fail(too_many_live_bytes);
    }
  }

  void play(const Row& row) {
    if (has_times_) {
      builder_.set_time(row.time);
    }
    if (row.kind == Kind::allocate) {
      allocate(row);
    } else if (row.kind == Kind::free) {
      builder_.free(row.address, row.stream);
    } else {
      builder_.refuse({0, row.size, row.stream, {}, {}, {}});
    }
  }

  void add_caveats(std::vector<std::string>& caveats) const {
    caveats.emplace_back(
        "An RMM log has the requests to one resource, and no stacks or reserved bytes, so it "
        "cannot say which line allocated, or what RMM's own pool held.");
    if (!from_before_.empty()) {
      caveats.emplace_back(
          "It frees blocks from before logging began, which are replayed as live at the start. "
          "Any such block that is never freed is missing from every figure.");
    }
    if (unpaired_ != 0) {
      caveats.push_back(fmt::format(
          "{} of its rows allocate a pointer that is live, or free one that is not, as when rows "
          "are missing or out of order, or logs were joined. The first kind frees the "
          "earlier block, and the second is ignored.",
          unpaired_));
    }
    if (cut_short_) {
      caveats.emplace_back("Its last row is cut short, and is left out.");
    }
  }

  Input& input_;
  LineReader lines_;
  csv::Reader csv_;
  std::deque<Row> rows_;
  std::unordered_map<Address, bool> live_;  // of every pointer so far
  std::map<Address, Row> from_before_;
  std::size_t unpaired_ = 0;
  bool cut_short_ = false;
  bool has_times_ = true;
  std::int64_t last_time_ = 0;
  std::int64_t midnights_ = 0;
  TraceBuilder builder_;
};

}  // namespace

bool is_rmm_log(std::string_view start) {
  constexpr std::array<std::string_view, 6> headings{"thread",  "time", "action",
                                                     "pointer", "size", "stream"};
  const std::string text = to_lower(start.substr(0, start.find('\0')));  // not inside an archive
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    const auto has = [&](std::string_view heading) { return line.find(heading) != line.npos; };
    if ((has("action") || has("pointer")) && line.size() < 1000 &&
        line.find_first_of(",;\t") != line.npos &&
        std::count_if(headings.begin(), headings.end(), has) >= 3) {
      return true;
    }
  }
  return false;
}

Trace read_rmm_log(Input& input, std::optional<int> device) {
  return RmmReader(input).read(device);
}

}  // namespace tenure::trace
