#include "cli/replay_command.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "cli/output_file.hpp"
#include "cli/progress.hpp"
#include "replay/replay.hpp"
#include "report/replay_report.hpp"
#include "trace/read.hpp"

namespace tenure::cli {
namespace {

// In a pipe or a file each sentence stays on one line, where it can be searched for.
std::size_t text_columns() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) {
    return unlimited;
  }
  return std::clamp<std::size_t>(size.ws_col, 40, 100);
}

}  // namespace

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
  return {
      arguments.json ? report::to_json(comparison) : report::to_text(comparison, text_columns()),
      any_fits ? ExitStatus::done : ExitStatus::no};
}

}  // namespace tenure::cli
