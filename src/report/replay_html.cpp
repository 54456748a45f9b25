// Fills in page/page.html. The verdict and the tables are plain HTML, and need no script.
#include <algorithm>
#include <filesystem>
#include <map>

#include <fmt/format.h>

#include "base/text.hpp"
#include "report/figures.hpp"
#include "report/page_data.hpp"
#include "report/page_sources.hpp"
#include "report/verdict_words.hpp"

namespace tenure::report {
namespace {

// For the content of an element; no text from outside goes into an attribute.
std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : printable(text)) {
    html += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string(1, c);
  }
  return html;
}

std::string cells_html(const Row& row, std::string_view tag = "td") {
  std::string html;
  for (const std::string& cell : row) {
    html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
  }
  return html;
}

std::string table_html(const Row& heading, const std::string& body) {
  return fmt::format(
      R"(<div class="scroll"><table>{}<tbody>)"
      "\n{}</tbody></table></div>\n",
      heading.empty() ? "" : "<thead><tr>" + cells_html(heading, "th") + "</tr></thead>", body);
}

std::string rows_html(std::span<const Row> rows) {
  std::string html;
  for (const Row& row : rows) {
    html += "<tr>" + cells_html(row) + "</tr>\n";
  }
  return html;
}

// The memory that the headline speaks of, as one bar.
std::string parts_html(const verdict::Verdict& verdict) {
  std::optional<verdict::Breakdown> breakdown = verdict.breakdown;
  if (!verdict.recorded_failures.empty()) {
    breakdown = verdict.recorded_failures.front().breakdown;
  } else if (verdict.modelled_failure) {
    breakdown = verdict.modelled_failure->breakdown;
  }
  std::string bar;
  std::string legend;
  for (const Part& part : parts) {
    if (const std::size_t bytes = breakdown ? breakdown->bytes_of(part.cause) : 0; bytes != 0) {
      bar += fmt::format(R"(<span class="{}" style="flex-grow: {}"></span>)", part.key,
                         bytes / (breakdown->reserved() / 100'000 + 1));
      legend += fmt::format(R"(<li><span class="swatch {}"></span>{} {}</li>)", part.key, part.name,
                            format_size(bytes));
    }
  }
  return bar.empty()
             ? ""
             : fmt::format(R"(<div class="parts">{}</div><ul class="legend">{}</ul>)", bar, legend);
}

std::string verdict_html(const Comparison& comparison) {
  std::string answers;
  for (const Answer& answer : answers_of(comparison)) {
    answers += "<div><h3>" + answer.title + "</h3>\n";
    for (const Passage& passage : answer.passages) {
      answers += "<p>" + escaped(passage.text) + "</p>\n";
      answers += passage.rows.empty() ? "" : table_html({}, rows_html(passage.rows));
    }
    answers += "</div>\n";
  }
  return fmt::format(R"(<p class="headline">{}</p>{}<div class="answers">{}</div>)",
                     escaped(headline_of(comparison)), parts_html(comparison.verdict), answers);
}

std::string holders_html(const Comparison& comparison) {
  const std::vector<verdict::Holding>& holdings = comparison.verdict.holdings;
  const auto figures = [&](const verdict::Holding& holding) {
    return cells_html({format_size(holding.bytes),
                       percent(holding.bytes, comparison.trace.peak_live_bytes),
                       grouped(holding.blocks)});
  };
  std::string body;
  verdict::Holding rest;
  for (std::size_t group = 0; group < holdings.size(); ++group) {
    const verdict::Holding& holding = holdings[group];
    if (group >= most_groups) {
      rest.bytes += holding.bytes;
      rest.blocks += holding.blocks;
      continue;
    }
    const std::string label = escaped(label_of(holding.holder));
    body += fmt::format(
        R"(<tr data-group="{}" data-stack="{}"><td>{}</td>{}</tr>)"
        "\n",
        group, holding.stack,
        holding.stack != 0 ? "<details><summary>" + label + "</summary></details>" : label,
        figures(holding));
  }
  if (rest.blocks != 0) {
    body += fmt::format(R"(<tr data-group="{}"><td>({})</td>{}</tr>)", most_groups,
                        counted(holdings.size() - most_groups, "other"), figures(rest));
  }
  return table_html({"holder", "live at the peak", "share", "blocks"}, body);
}

std::string allocators_html(const Comparison& comparison) {
  const std::vector<Row> rows = result_rows(comparison);
  Row heading = rows[1];
  for (std::size_t column = 0; column < heading.size(); ++column) {
    heading[column] = strip(rows[0][column] + " " + rows[1][column]);
  }
  std::string notes = result_notes(comparison);
  std::replace(notes.begin(), notes.end(), '\n', ' ');
  return table_html(heading, rows_html(std::span(rows).subspan(2))) + R"(<p class="muted">)" +
         escaped(notes) + "</p>";
}

}  // namespace

std::string to_html(const Comparison& comparison) {
  const std::string name = std::filesystem::path(comparison.file).filename();
  const std::map<std::string_view, std::string> values{
      {"name", escaped(name == "-" ? "standard input" : name)},
      {"facts", escaped(describe_source(comparison) + ". " + describe_totals(comparison) + ".")},
      {"verdict", verdict_html(comparison)},
      {"holders", holders_html(comparison)},
      {"allocators", allocators_html(comparison)},
      {"data", page_data(comparison)},
      {"style", std::string(page_style)},
      {"script", std::string(page_script)},
  };
  // In one pass, so that what a value says is never taken for a name.
  std::string html;
  std::string_view rest = page_html;
  for (std::size_t open = 0; (open = rest.find("{{")) != std::string_view::npos;) {
    const std::size_t close = rest.find("}}", open);
    html.append(rest.substr(0, open)).append(values.at(rest.substr(open + 2, close - open - 2)));
    rest.remove_prefix(close + 2);
  }
  return html.append(rest);
}

}  // namespace tenure::report
