#include "report/verdict_words.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.hpp"
#include "report/figures.hpp"

namespace tenure::report {
namespace {

// On the rows of the table that the program could not use.
std::string note_on_unusable(const Comparison& comparison) {
  bool models = false;
  bool others = false;
  for (std::size_t index = 0; index < comparison.results.size(); ++index) {
    (comparison.results[index].model ? models : others) |= !comparison.verdict.needs[index].usable;
  }
  std::string note;
  if (models) {
    note = fmt::format("The models in the table are for comparison: none is of {}.",
                       comparison.verdict.of_rmm ? "an RMM resource" : "this memory's allocator");
  }
  if (others) {
    note += models ? " " : "";
    note += "Tenure has no adapter for this device, so its own rows are only for comparison.";
  }
  return note;
}

Answer explain_file(const Comparison& comparison) {
  const trace::Trace& trace = comparison.trace;
  Passages notes;
  if (!trace.other_devices.empty()) {
    std::vector<std::string> others(trace.other_devices.size());
    std::transform(trace.other_devices.begin(), trace.other_devices.end(), others.begin(),
                   trace::device_label);
    notes.push_back(
        {fmt::format("This is about device {} alone. The file has other devices: {}. "
                     "Choose one with --device.",
                     trace::device_label(trace.device), fmt::join(others, ", "))});
  }
  if (const std::string note = note_on_unusable(comparison); !note.empty()) {
    notes.push_back({note});
  }
  if (!trace.allocator.empty() && !comparison.verdict.of_recording) {
    notes.push_back({fmt::format("It was recorded on {}, which cannot be opened here.",
                                 quote_spec(trace.allocator))});
  }
  if (!trace.finished) {
    notes.push_back(
        {"The recording is unfinished: its program is running, was killed or could not write."});
  }
  for (const std::string& caveat : trace.caveats) {
    notes.push_back({printable(caveat)});
  }
  return {"About this file", notes};
}

// Every line but the first is indented by two.
std::string wrapped(std::string_view text, std::size_t columns) {
  std::string lines;
  for (std::size_t room = columns; text.size() > room; room = columns - 2) {
    std::size_t space = text.rfind(' ', room);
    space = space == text.npos || space < 2 ? text.find(' ', room) : space;
    if (space == text.npos) {
      break;
    }
    lines.append(text.substr(0, space)).append("\n  ");
    text.remove_prefix(space + 1);
  }
  return lines.append(text).append("\n");
}

}  // namespace

std::string label_of(const verdict::Holder& holder) {
  constexpr std::size_t longest_name = 100;
  constexpr std::size_t longest_function = 60;
  verdict::Holder cut = holder;
  if (cut.name.size() > longest_name) {
    cut.name.replace(0, cut.name.size() - longest_name, "...");
  }
  if (cut.function.size() > longest_function) {
    cut.function.replace(longest_function, std::string::npos, "...");
  }
  return printable(cut.label());
}

std::vector<Answer> answers_of(const Comparison& comparison) {
  std::vector<Answer> answers{explain_cause(comparison), explain_fit(comparison),
                              explain_blame(comparison), explain_growth(comparison),
                              explain_file(comparison)};
  std::erase_if(answers, [](const Answer& answer) { return answer.passages.empty(); });
  return answers;
}

std::string verdict_text(const Comparison& comparison, std::size_t columns) {
  std::string text = wrapped("Verdict: " + headline_of(comparison), columns);
  for (const Answer& answer : answers_of(comparison)) {
    text += "\n" + answer.title + "\n";
    for (Passage passage : answer.passages) {
      for (Row& row : passage.rows) {
        row.front().insert(0, "    ");
      }
      text += wrapped("  " + passage.text, columns) + format_table(passage.rows);
    }
  }
  return text;
}

}  // namespace tenure::report
