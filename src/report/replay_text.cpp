#include <algorithm>

#include <fmt/format.h>

#include "base/text.hpp"
#include "report/replay_report.hpp"
#include "report/table.hpp"
#include "trace/peak.hpp"

namespace tenure::report {
namespace {

using replay::Result;

std::string grouped(std::uint64_t count) {
  return fmt::format("{}", fmt::group_digits(count));
}

std::string percent(std::size_t part, std::size_t whole) {
  if (whole == 0) {
    return "-";
  }
  return fmt::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string duration(std::chrono::duration<double, std::milli> time) {
  return time.count() < 999.5 ? fmt::format("{:.{}f} ms", time.count(), time.count() < 10 ? 1 : 0)
                              : fmt::format("{:.2f} s", time.count() / 1000);
}

std::string heading(const Comparison& comparison) {
  const trace::Trace& trace = comparison.trace;
  std::string text =
      fmt::format("{}: {}, device {}", printable(comparison.file), trace.format, trace.device);
  if (!trace.other_devices.empty()) {
    text +=
        fmt::format(" (also in the file, for --device: {})", fmt::join(trace.other_devices, ", "));
  }
  text += fmt::format("\n{} allocations", grouped(trace.sizes.size()));
  if (trace.live_at_start != 0) {
    text += fmt::format(" ({} live at the start)", grouped(trace.live_at_start));
  }
  text += fmt::format(", peak live {}", format_size(trace.peak_live_bytes));
  if (trace.recorded_peak_reserved_bytes) {
    text += fmt::format(", recorded peak reserved {}",
                        format_size(*trace.recorded_peak_reserved_bytes));
  }
  if (comparison.options.capacity) {
    text += fmt::format(", on a device of {}", format_size(*comparison.options.capacity));
  }
  if (trace.refused_requests != 0) {
    text +=
        fmt::format("\nRequests that were refused, and are not replayed: {}, the largest for {}",
                    grouped(trace.refused_requests), format_size(trace.largest_refused_bytes));
  }
  if (!trace.finished) {
    text += "\nThe recording is unfinished: its program is running, was killed or could not write";
  }
  return text + "\n\n";
}

std::string peak_table(const trace::Trace& trace, const std::string& what,
                       std::uint32_t trace::Origin::*field) {
  constexpr std::size_t most_rows = 10;
  std::vector<trace::Share> shares = shares_of_peak(trace, field);
  if (shares.empty()) {
    return "";
  }
  if (shares.size() > most_rows) {
    trace::Share rest{fmt::format("({} others)", grouped(shares.size() - most_rows + 1))};
    for (; shares.size() >= most_rows; shares.pop_back()) {
      rest.blocks += shares.back().blocks;
      rest.bytes += shares.back().bytes;
    }
    shares.push_back(rest);
  }
  std::vector<Row> rows{{what, "live at the peak", "share", "blocks"}};
  for (const trace::Share& share : shares) {
    rows.push_back({share.name.empty() ? "(none)" : printable(share.name), format_size(share.bytes),
                    percent(share.bytes, trace.peak_live_bytes), grouped(share.blocks)});
  }
  return "\n" + format_table(rows);
}

Row row_of(const Result& result, std::size_t peak_live) {
  Row row{printable(result.allocator), "does not fit", "-", "none", "-", "-", "-", "-"};
  if (result.fits()) {
    row[1] = format_size(result.peak_reserved_bytes);
    row[2] = percent(result.peak_reserved_bytes - peak_live, peak_live);
  }
  if (result.min_capacity_bytes) {
    row[3] = format_size(*result.min_capacity_bytes);
  }
  if (result.warmth) {
    row[4] = grouped(result.warmth->warm_up_calls);
    row[5] = (result.simulated ? "~" : "") + duration(result.warmth->warm_up_time);
    row[6] = grouped(result.warmth->warm_calls);
    row[7] = fmt::format("{:.0f}", result.warmth->nanoseconds_per_operation);
  }
  return row;
}

std::string saving(const Result& ours, const Result& theirs) {
  const std::size_t low = std::min(ours.peak_reserved_bytes, theirs.peak_reserved_bytes);
  const std::size_t high = std::max(ours.peak_reserved_bytes, theirs.peak_reserved_bytes);
  if (low == high) {
    return fmt::format("as much as {}", printable(theirs.allocator));
  }
  return fmt::format("{} ({}) {} than {}", format_size(high - low),
                     percent(high - low, theirs.peak_reserved_bytes),
                     ours.peak_reserved_bytes == low ? "less" : "more",
                     printable(theirs.allocator));
}

std::string findings(const Comparison& comparison, const Result& result) {
  const std::string name = printable(result.allocator);
  if (result.refusal) {
    return fmt::format("{} stopped at event {} of {}: {}.\n", name,
                       grouped(result.refusal->event + 1), grouped(comparison.trace.events.size()),
                       result.refusal->reason);
  }
  std::vector<std::string> savings;
  for (const Result& other : comparison.results) {
    if (!result.model && other.model && other.fits()) {
      savings.push_back(saving(result, other));
    }
  }
  std::string text;
  if (!savings.empty()) {
    text += fmt::format("{} reserves {}.\n", name, fmt::join(savings, ", and "));
  }
  if (result.contents_checked) {
    text += fmt::format("{} ran on real memory, and every block kept its contents.\n", name);
  }
  return text;
}

}  // namespace

std::string to_text(const Comparison& comparison) {
  std::vector<Row> rows{
      {"", "peak", "", "smallest", "warm-up", "warm-up", "warm", "ns per"},
      {"allocator", "reserved", "waste", "device", "calls", "time", "calls", "operation"},
  };
  std::string notes;
  bool simulated = false;
  for (const Result& result : comparison.results) {
    rows.push_back(row_of(result, comparison.trace.peak_live_bytes));
    notes += findings(comparison, result);
    simulated = simulated || (result.simulated && result.warmth);
  }
  notes +=
      "Waste is peak reserved over peak live. Calls are driver calls; warm-up is two passes.\n";
  if (simulated) {
    notes += "Rows with ~ are simulated, and that time is estimated from published CUDA costs.\n";
  }
  return heading(comparison) + format_table(rows) + "\n" + notes +
         peak_table(comparison.trace, "tag", &trace::Origin::tag) +
         peak_table(comparison.trace, "site", &trace::Origin::site);
}

}  // namespace tenure::report
