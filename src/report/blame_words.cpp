// Which of my lines is to blame?
#include <algorithm>
#include <span>

#include <fmt/format.h>

#include "report/figures.hpp"
#include "report/verdict_words.hpp"

namespace tenure::report {
namespace {

using verdict::Holder;
using verdict::Holding;
using Basis = verdict::Holders::Basis;

constexpr std::size_t most_lines = 5;
constexpr std::size_t most_others = 3;

std::size_t total_of(std::span<const Holding> holdings) {
  std::size_t bytes = 0;
  for (const Holding& holding : holdings) {
    bytes += holding.bytes;
  }
  return bytes;
}

// Those after the first `most` share a row. The last are left out while they make under 0.1%.
std::vector<Row> rows_of(std::span<const Holding> holdings, std::size_t most, std::size_t whole) {
  for (std::size_t spare = whole / 1000; holdings.size() > 1 && holdings.back().bytes < spare;) {
    spare -= holdings.back().bytes;
    holdings = holdings.first(holdings.size() - 1);
  }
  std::vector<Holding> shown(holdings.begin(),
                             holdings.size() > most + 1 ? holdings.begin() + most : holdings.end());
  if (shown.size() < holdings.size()) {
    Holding rest{.holder = {.name = "(" + counted(holdings.size() - most, "other") + ")"}};
    for (const Holding& holding : holdings.subspan(most)) {
      rest.blocks += holding.blocks;
      rest.bytes += holding.bytes;
    }
    shown.push_back(rest);
  }
  std::vector<Row> rows;
  rows.reserve(shown.size());
  for (const Holding& holding : shown) {
    rows.push_back({label_of(holding.holder), format_size(holding.bytes),
                    percent(holding.bytes, whole), counted(holding.blocks, "block")});
  }
  return rows;
}

void list_holdings(Passages& passages, std::vector<Holding> holdings, const std::string& when) {
  const std::size_t whole = total_of(holdings);
  const auto first_other = std::stable_partition(holdings.begin(), holdings.end(), [](auto& one) {
    return one.holder.kind == Holder::Kind::own_line;
  });
  const std::span<const Holding> own(holdings.begin(), first_other);
  const std::span<const Holding> others(first_other, holdings.end());
  if (own.empty()) {
    passages.push_back({fmt::format("The {} live {} has no line of yours. It divides into:",
                                    format_size(whole), when),
                        rows_of(others, most_lines, whole)});
    return;
  }
  passages.push_back({fmt::format("Of the {} live {}, your lines hold:", format_size(whole), when),
                      rows_of(own, most_lines, whole)});
  if (total_of(others) > whole / 1000) {
    passages.push_back({"The rest has no line of yours:", rows_of(others, most_others, whole)});
  }
}

}  // namespace

Answer explain_blame(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  const std::size_t peak = comparison.trace.peak_live_bytes;
  if (verdict.holdings.empty()) {
    return {};
  }
  Answer answer{"Which lines are to blame", {}};
  const std::string when = verdict.of_state ? "in the snapshot" : "at the peak";
  if (verdict.basis != Basis::stacks) {
    answer.passages.push_back(
        {fmt::format("The file has no stacks. By {}, the {} live {} is:",
                     verdict.basis == Basis::tags ? "tag" : "size", format_size(peak), when),
         rows_of(verdict.holdings, most_lines, peak)});
  } else {
    list_holdings(answer.passages, verdict.holdings, when);
  }
  for (const verdict::Failure& failure : verdict.recorded_failures) {
    const std::size_t live = total_of(failure.holdings);
    if (verdict.basis == Basis::stacks && live != 0 && live < peak - peak / 20) {
      list_holdings(answer.passages, failure.holdings,
                    "when " + format_size(failure.request.size) + " was refused");
    }
  }
  const bool much_unplaced =
      std::any_of(verdict.holdings.begin(), verdict.holdings.end(), [&](const Holding& holding) {
        return holding.holder.name == verdict::no_stack && holding.bytes > peak / 20;
      });
  if (much_unplaced && comparison.trace.settings) {
    answer.passages.push_back(
        {"Blocks with no stack are usually the backward pass's, whose thread runs no Python."});
  }
  // The readers of other formats say how to get stacks.
  if (verdict.basis != Basis::stacks && comparison.trace.format == trace::text_format) {
    answer.passages.push_back({"To see lines, record with: tenure run --record OUT --lines"});
  }
  return answer;
}

Answer explain_growth(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  if (!verdict.growth) {
    return {};
  }
  const verdict::Growth& growth = *verdict.growth;
  if (growth.may_be_layers) {
    return {"A pattern that keeps memory",
            {{fmt::format("The same requests come again and again, and {} stays live each time. "
                          "That is normal if these are the layers of one forward pass. If they are "
                          "steps, memory grows with each. The file has no call stacks to tell by.",
                          format_size(growth.bytes_per_step()))}}};
  }
  Passage passage{fmt::format(
      "What stays live between steps rose by {} over the last {}: {} in "
      "each, with no sign of stopping{}",
      format_size(growth.bytes), counted(growth.steps, "step"),
      format_size(growth.bytes_per_step()), growth.holdings.empty() ? "." : ". It comes from:")};
  for (const Holding& holding : growth.holdings) {
    passage.rows.push_back(
        {label_of(holding.holder), format_size(holding.bytes / growth.steps) + " a step"});
  }
  const char* const advice =
      verdict.of_rmm
          ? "Unless that is meant, it is a leak."
          : "Unless that is meant, as in a KV cache, it is a leak: look for tensors that "
            "are kept in a list or a sum without .detach() or .item().";
  return {"Memory that grows from step to step", {passage, {advice}}};
}

}  // namespace tenure::report
