#include "cli/replay_command.hpp"

#include <algorithm>

#include "cli/output_file.hpp"
#include "cli/progress.hpp"
#include "replay/replay.hpp"
#include "report/replay_report.hpp"
#include "trace/read.hpp"

namespace tenure::cli {

Outcome run_replay(const ReplayArguments& arguments) {
  // Arguments are checked before the file is read, which can take long.
  const std::vector<std::string> usual{"torch", "torch-expandable", "pool"};
  const std::vector<std::string>& specs =
      arguments.allocators.empty() ? usual : arguments.allocators;
  report::Comparison comparison;
  comparison.candidates = std::vector<replay::Candidate>(specs.begin(), specs.end());
  comparison.file = arguments.file;
  comparison.options.passes = arguments.passes;
  if (arguments.capacity) {
    comparison.options.capacity = parse_capacity(*arguments.capacity);
  }
  if (arguments.html) {
    check_output("--html", *arguments.html, arguments.file);
  }

  comparison.trace = trace::read_trace(arguments.file, arguments.device,
                                       Progress("reading", Progress::Unit::bytes).callback());
  Progress progress("replaying");
  for (const replay::Candidate& candidate : comparison.candidates) {
    progress.update(candidate.text());
    comparison.results.push_back(replay::replay(comparison.trace, candidate, comparison.options));
  }
  progress.update("for the verdict");
  comparison.verdict = verdict::judge(comparison.trace, comparison.candidates, comparison.results,
                                      comparison.options);
  if (arguments.html) {
    progress.update("for the page");
    write_output("--html", *arguments.html, report::to_html(comparison));
  }
  const bool any_fits = std::any_of(comparison.results.begin(), comparison.results.end(),
                                    [](const replay::Result& result) { return result.fits(); });
  return {arguments.json ? report::to_json(comparison) : report::to_text(comparison),
          any_fits ? ExitStatus::done : ExitStatus::no};
}

}  // namespace tenure::cli
