// MiniMalloc's CSV, read as spreadsheets save it and written plainly.
#include <unordered_map>

#include "base/csv.hpp"
#include "base/whole_file.hpp"
#include "os/file.hpp"
#include "plan/admission.hpp"
#include "plan/verify.hpp"
#include "tenure/plan.hpp"

namespace tenure {
namespace {

// A file without the column `tenure_plan_version` is of this version.
constexpr std::int64_t plan_version = 1;

void require_file(int error, const char* action, const std::string& path) {
  if (error != 0) {
    throw system_error(error == ENOENT ? ErrorCode::not_found : ErrorCode::io,
                       std::string("cannot ") + action + " " + printable(path), error);
  }
}

class PlanRows {
 public:
  explicit PlanRows(const std::string& name)
      : reader_(name, {{{"id", "buffer", "buffer_id"}},
                       {{"lower", "begin", "start"}},
                       {{"upper", "end"}},
                       {{"size"}},
                       {{"alignment"}, false},
                       {{"offset"}, false},
                       {{"tenure_plan_version"}, false},
                       {{"hint"}, false},
                       {{"gaps"}, false}}) {}

  csv::Reader& reader() noexcept { return reader_; }

  // Nothing for a spreadsheet's row of totals.
  std::optional<Lifetime> take() {
    cells_ = reader_.cells();
    if (has(version) && number(version) != plan_version) {
      reader_.fail("this plan is of version " + std::string(reader_.text(version)) +
                   ", and this Tenure reads version " + std::to_string(plan_version));
    }
    Lifetime buffer{.size = amount(size, "size")};
    const std::string name = to_lower(reader_.text(id));
    if ((name == "total" || name == "sum") && lines_.size() > 1 && buffer.size == total_) {
      return std::nullopt;
    }
    buffer.lower = number(lower);
    buffer.upper = number(upper);
    buffer.alignment = has(alignment) ? amount(alignment, "alignment") : 1;
    if (has(offset)) {
      buffer.offset = amount(offset, "offset");
    }
    if (const std::string flaw = admission_.flaw_of(buffer); !flaw.empty()) {
      reader_.fail(flaw);
    }
    if (equals_ignoring_case(reader_.header()[reader_.position(upper)], "end") &&
        __builtin_add_overflow(buffer.upper, 1, &buffer.upper)) {  // `end` is inclusive
      reader_.fail("end is too large");
    }
    claim_id();
    total_ += buffer.size;
    return buffer;
  }

  std::string row() const { return join(cells_); }

  std::string header() const {
    std::vector<std::string> headings = reader_.header();
    for (std::size_t column = 0; column < columns; ++column) {
      if (const std::size_t at = reader_.position(column); at != csv::Reader::absent) {
        headings[at] = to_lower(headings[at]);
      }
    }
    return join(headings);
  }

 private:
  enum Column { id, lower, upper, size, alignment, offset, version, hint, gaps, columns };

  bool has(Column column) const { return !reader_.text(column).empty(); }

  std::int64_t number(Column column) {
    const std::int64_t value = reader_.whole(column);
    cells_[reader_.position(column)] = std::to_string(value);
    return value;
  }

  std::size_t amount(Column column, const std::string& name) {
    const std::int64_t value = number(column);
    if (value < 0) {
      reader_.fail("the " + name + " is negative: " + std::to_string(value));
    }
    return static_cast<std::size_t>(value);
  }

  void claim_id() {
    if (!has(id)) {
      reader_.fail("id is empty");
    }
    const auto [entry, is_new] = lines_.emplace(reader_.text(id), reader_.line());
    if (!is_new) {
      reader_.fail("duplicate id " + quote(entry->first) + ", which line " +
                   std::to_string(entry->second) + " has too");
    }
  }

  // With a comma after each cell, for the offset to follow.
  std::string join(const std::vector<std::string>& cells) const {
    std::string line;
    for (std::size_t at = 0; at < cells.size(); ++at) {
      if (at == reader_.position(offset) || reader_.header()[at].empty()) {
        continue;
      }
      const std::string_view mark = cells[at].find_first_of(",\"\n") != cells[at].npos ? "\"" : "";
      line += mark;
      for (const char c : cells[at]) {
        line.append(c == '"' ? 2 : 1, c);
      }
      line.append(mark).append(",");
    }
    return line;
  }

  csv::Reader reader_;
  plan::Admission admission_;
  std::vector<std::string> cells_;                      // with plain numbers
  std::unordered_map<std::string, std::size_t> lines_;  // by id
  std::size_t total_ = 0;
};

}  // namespace

PlanFile::PlanFile(std::span<const Lifetime> buffers)
    : buffers_(buffers.begin(), buffers.end()), header_("id,lower,upper,size,alignment,") {
  for (const Lifetime& buffer : buffers) {
    rows_.push_back(std::to_string(rows_.size()) + "," + std::to_string(buffer.lower) + "," +
                    std::to_string(buffer.upper) + "," + std::to_string(buffer.size) + "," +
                    std::to_string(buffer.alignment) + ",");
  }
}

PlanFile PlanFile::read(const std::string& path) {
  std::string bytes;
  const int error = try_read_file(path, GiB, bytes);
  if (error == EFBIG) {
    throw Error(ErrorCode::invalid_argument, printable(path) + ": a plan has at most 1 GiB");
  }
  require_file(error, "read", path);
  return parse(bytes, path);
}

PlanFile PlanFile::parse(std::string_view bytes, const std::string& name) {
  PlanFile file;
  PlanRows rows(name);
  csv::for_each_row(bytes, rows.reader(), [&] {
    if (const std::optional<Lifetime> buffer = rows.take()) {
      file.buffers_.push_back(*buffer);
      file.rows_.push_back(rows.row());
    }
  });
  file.header_ = rows.header();
  return file;
}

void PlanFile::clear_offsets() noexcept {
  for (Lifetime& buffer : buffers_) {
    buffer.offset.reset();
  }
}

void PlanFile::write(const std::string& path, std::span<const Lifetime> plan) const {
  plan::verify_against(buffers_, plan);
  std::string text = header_ + "offset\n";
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    text.append(rows_[i]).append(std::to_string(*plan[i].offset)).append("\n");
  }
  require_file(try_replace_file(path, text), "write", path);
}

}  // namespace tenure
