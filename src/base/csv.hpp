// Delimited text as people and spreadsheets save it: commas, semicolons or tabs, a `sep=` line,
// quotes, a title above the header, columns in any order and letter case, extra ones, empty rows.
//
// The header is the first row that names every required column. Lines are fed one by one, so a
// file of any size takes the memory of one row. Every failure is an `Error` that names the file
// and the line. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "base/whole_number.hpp"
#include "tenure/error.hpp"

namespace tenure::csv {

struct Column {
  std::vector<std::string_view> names;  // the usual one first
  bool required = true;
};

// Columns are known by their index in the list that it was made with.
class Reader {
 public:
  static constexpr std::size_t absent = std::string_view::npos;

  Reader(std::string file, std::vector<Column> columns)
      : file_(std::move(file)), columns_(std::move(columns)) {}

  // Takes every line in turn, without its ending. True if it completes a row of data.
  bool take(std::string_view line) {
    ++lines_;
    if (!in_quotes_) {
      row_line_ = lines_;
    }
    if (!has_header()) {
      look_for_header(line);
      return false;
    }
    split(line, separator_);
    return !in_quotes_ && is_data();
  }

  // After the last line.
  void finish() const {
    if (!has_header()) {
      throw Error(ErrorCode::invalid_argument, file_ + ": " + missing_);
    }
    if (in_quotes_) {
      fail("a quote is never closed");
    }
  }

  bool has_header() const noexcept { return !header_.empty(); }
  const std::vector<std::string>& header() const noexcept { return header_; }
  std::size_t position(std::size_t column) const { return positions_[column]; }  // or `absent`

  // Of the current row. Cells come without quotes and outer spaces; there is one for each heading.
  std::size_t line() const noexcept { return row_line_; }
  const std::vector<std::string>& cells() const noexcept { return cells_; }

  std::string_view text(std::size_t column) const {
    return position(column) == absent ? std::string_view() : cells_[position(column)];
  }

  std::int64_t whole(std::size_t column) {
    const std::string name(columns_[column].names[0]);
    if (text(column).empty()) {
      fail(name + " is empty");
    }
    const WholeNumbers::Reading reading = numbers_.read(text(column));
    if (reading.flaw != nullptr) {
      fail(name + " " + quote(text(column)) + " " + reading.flaw);
    }
    return reading.value;
  }

  [[noreturn]] void fail(const std::string& reason) const {
    throw Error(ErrorCode::invalid_argument,
                file_ + ": line " + std::to_string(row_line_) + ": " + reason);
  }

 private:
  static constexpr std::size_t longest_cell = 1 << 20;
  static constexpr std::size_t longest_preamble = 100;

  void split(std::string_view line, char separator) {
    if (in_quotes_) {
      cells_.back() += '\n';
      if (cells_.back().size() > longest_cell) {
        fail("a quote is never closed");
      }
    } else {
      cells_.assign(1, {});
    }
    for (std::size_t i = 0; i < line.size(); ++i) {
      std::string& cell = cells_.back();
      if (in_quotes_ && line.substr(i).starts_with("\"\"")) {
        cell += line[i++];
      } else if (line[i] == '"' && (in_quotes_ || strip(cell).empty())) {
        in_quotes_ = !in_quotes_;
      } else if (line[i] == separator && !in_quotes_) {
        cells_.emplace_back();
      } else {
        cell += line[i];
      }
    }
    for (std::size_t i = 0; i < cells_.size() && !in_quotes_; ++i) {
      if (const std::string_view bare = strip(cells_[i]); bare.size() != cells_[i].size()) {
        cells_[i] = std::string(bare);
      }
    }
  }

  void look_for_header(std::string_view line) {
    line.remove_prefix(line.starts_with("\xef\xbb\xbf") ? 3 : 0);
    if (line.size() == 5 && equals_ignoring_case(line.substr(0, 4), "sep=")) {
      separators_ = line.substr(4);
      return;
    }
    for (const char separator : separators_) {
      split(line, separator);
      in_quotes_ = false;
      if (names_all_columns()) {
        reject_repeated_headings();
        header_ = cells_;
        separator_ = separator;
        numbers_ = WholeNumbers(separator == ',' ? ',' : '\0');
        return;
      }
    }
    if (!strip(line).empty() && ++preamble_ > longest_preamble) {
      finish();
    }
  }

  bool heads(std::size_t column, std::string_view cell) const {
    const std::vector<std::string_view>& names = columns_[column].names;
    return std::any_of(names.begin(), names.end(),
                       [&](std::string_view name) { return equals_ignoring_case(name, cell); });
  }

  // Keeps the nearest miss for the message.
  bool names_all_columns() {
    positions_.assign(columns_.size(), absent);
    std::string lacking;
    std::size_t score = 1;
    for (std::size_t column = 0; column < columns_.size(); ++column) {
      const auto found = std::find_if(cells_.begin(), cells_.end(),
                                      [&](const std::string& cell) { return heads(column, cell); });
      if (found != cells_.end()) {
        positions_[column] = static_cast<std::size_t>(found - cells_.begin());
        ++score;
      } else if (columns_[column].required) {
        lacking += (lacking.empty() ? "" : ", ") + quote(columns_[column].names[0]);
      }
    }
    if (score > best_score_ && cells_ != std::vector<std::string>(1)) {
      best_score_ = score;
      missing_ = "line " + std::to_string(row_line_) + ": the header has no column " + lacking;
    }
    return lacking.empty();
  }

  void reject_repeated_headings() const {
    for (std::size_t column = 0; column < columns_.size(); ++column) {
      for (std::size_t i = 0; i < cells_.size(); ++i) {
        if (i != position(column) && heads(column, cells_[i])) {
          fail("the columns " + quote(text(column)) + " and " + quote(cells_[i]) +
               " mean the same; remove one");
        }
      }
    }
  }

  bool is_data() {
    std::size_t used = cells_.size();
    while (used > 0 && cells_[used - 1].empty()) {
      --used;
    }
    if (used == 0 || (used == 1 && (cells_[0] == "```" || cells_[0].starts_with('#')))) {
      return false;
    }
    if (used > header_.size()) {
      fail("it has " + std::to_string(used) + " fields, and the header has " +
           std::to_string(header_.size()));
    }
    cells_.resize(header_.size());
    return cells_ != header_;  // which comes again where files were joined
  }

  std::string file_;
  std::vector<Column> columns_;
  std::string separators_ = ",;\t";
  char separator_ = ',';
  std::vector<std::string> header_;
  std::vector<std::size_t> positions_;
  std::vector<std::string> cells_;
  WholeNumbers numbers_;
  bool in_quotes_ = false;
  std::size_t lines_ = 0;
  std::size_t row_line_ = 0;
  std::size_t preamble_ = 0;
  std::size_t best_score_ = 0;
  std::string missing_ = "the file is empty";
};

// The bytes as they are, unless a byte-order mark says that they are UTF-16.
inline std::string to_utf8(std::string_view bytes) {
  const bool big = bytes.starts_with("\xfe\xff");
  if (!big && !bytes.starts_with("\xff\xfe")) {
    return std::string(bytes);
  }
  const auto unit = [&](std::size_t at) {
    const auto little = static_cast<std::uint16_t>(little_endian(bytes.substr(at, 2)));
    return std::uint32_t{big ? __builtin_bswap16(little) : little};
  };
  std::string text;
  for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) {
    std::uint32_t code = unit(at);
    if (code >> 10 == 0x36 && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    int rest = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    text += static_cast<char>((rest == 0 ? 0 : 0xff80 >> rest) | code >> 6 * rest);
    while (rest-- > 0) {
      text += static_cast<char>(0x80 | (code >> 6 * rest & 0x3f));
    }
  }
  return text;
}

// Feeds a whole file, with LF, CRLF or CR endings, and calls `on_row` for each row of data.
template <typename OnRow>
void for_each_row(std::string_view bytes, Reader& reader, OnRow on_row) {
  const std::string text = to_utf8(bytes);
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
    if (reader.take(line)) {
      on_row();
    }
  }
  reader.finish();
}

}  // namespace tenure::csv
