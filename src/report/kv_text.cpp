#include <fmt/format.h>

#include "base/text.hpp"
#include "report/figures.hpp"
#include "report/kv_report.hpp"
#include "report/table.hpp"

namespace tenure::report {
namespace {

std::string tier_table(const replay::KvResult& result) {
  std::vector<Row> rows{
      {"tier", "capacity", "stored", "hits", "hit rate", "written", "read", "evictions", "errors"}};
  for (const TierStats& tier : result.tiers) {
    rows.push_back({printable(tier.name), tier.capacity ? grouped(*tier.capacity) : "-",
                    tier.capacity ? grouped(tier.blocks) : "-", grouped(tier.hits),
                    percent(tier.hits, result.blocks), format_size(tier.written_bytes),
                    format_size(tier.read_bytes), grouped(tier.evictions), grouped(tier.errors)});
  }
  rows.push_back({"all", "", "", grouped(result.hits), percent(result.hits, result.blocks)});
  return format_table(rows);
}

std::string check_of_hits(const replay::KvResult& result) {
  if (result.wrong != 0) {
    return fmt::format("WRONG BYTES in {}.\n", counted(result.wrong, "hit"));
  }
  if (!result.contents_checked) {
    return "The hits were not checked, since their tier has no bytes.\n";
  }
  return result.hits == 0 ? "" : "Every hit had the right bytes.\n";
}

std::string troubles_of_tiers(const replay::KvResult& result) {
  std::string text;
  if (result.lost != 0) {
    text += fmt::format("Found, but counted as misses after a load failed: {}.\n",
                        counted(result.lost, "block"));
  }
  for (const TierStats& tier : result.tiers) {
    for (const std::string& note : tier.notes) {
      text += printable(tier.name + ": " + note) + "\n";
    }
    if (tier.errors != 0) {
      text += printable(tier.name + ": its last error: " + tier.last_error) + "\n";
    }
  }
  if (result.flush_error) {
    text += printable("Not every block was saved: " + *result.flush_error) + "\n";
  }
  return text;
}

}  // namespace

std::string to_text(const replay::KvResult& result) {
  const auto rate = [&](std::uint64_t count) {
    return static_cast<std::uint64_t>(result.per_second(count));
  };
  return fmt::format("{} for {} of {}, eviction={}\n\n{}\n", counted(result.requests, "request"),
                     counted(result.blocks, "block"), format_size(result.options.block_size),
                     name_of(result.options.eviction), tier_table(result)) +
         fmt::format("{:.2f} s: {} blocks/s, and {}/s of hits and puts.\n", result.seconds,
                     grouped(rate(result.blocks)), format_size(rate(result.bytes_moved()))) +
         check_of_hits(result) + troubles_of_tiers(result);
}

}  // namespace tenure::report
