#include "cli/plan_command.hpp"

#include <atomic>
#include <csignal>

#include "base/text.hpp"
#include "cli/output_file.hpp"
#include "cli/progress.hpp"
#include "report/plan_report.hpp"
#include "tenure/pool.hpp"
#include "trace/json.hpp"
#include "trace/limits.hpp"
#include "trace/pickle.hpp"
#include "trace/read.hpp"
#include "trace/rmm_reader.hpp"
#include "trace/text_reader.hpp"

namespace tenure::cli {
namespace {

using Seconds = std::chrono::duration<double>;

std::atomic<bool> plan_interrupted{false};

// The first Ctrl-C ends the search, and a second one the process.
void catch_first_interrupt() {
  struct sigaction action {};
  action.sa_handler = [](int) { plan_interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  ::sigaction(SIGINT, &action, nullptr);
}

Seconds parse_seconds(const std::string& text) {
  double seconds = -1;
  const char* const end = text.data() + text.size() - (text.ends_with('s') ? 1 : 0);
  if (std::from_chars(text.data(), end, seconds).ptr != end || !(seconds >= 0)) {
    throw Error(ErrorCode::invalid_argument,
                "--time: " + quote(text) + " is not a number of seconds, such as 10 or 0.5");
  }
  return Seconds(seconds);
}

// Any text that is no trace is taken for one, so that its errors are about its columns.
bool is_plan_csv(trace::Input& input) {
  const bool pickle = trace::is_pickle(input);
  const std::string_view start = input.peek(trace::max_line_size);
  return !pickle && start.find('\0') == start.npos && start.find_first_of(",;\t") != start.npos &&
         !trace::starts_as_json(start) && !trace::is_text_trace(start) && !trace::is_rmm_log(start);
}

// The events are the clock. Blocks are aligned as the pool's are, so either can serve a program.
std::vector<Lifetime> lifetimes_of(const trace::Trace& trace) {
  std::vector<Lifetime> buffers(trace.sizes.size());
  std::int64_t now = 0;
  for (const trace::Event& event : trace.events) {
    // No allocator is asked for a mapped file.
    if (event.action == trace::Event::Action::allocate &&
        !trace.is_mapped(trace.origin_of(event.block))) {
      buffers[event.block] = {now, std::ssize(trace.events) + 1, trace.sizes[event.block],
                              Pool::alignment};
    } else if (event.action == trace::Event::Action::free) {
      buffers[event.block].upper = now;
    }
    ++now;
  }
  std::erase_if(buffers, [](const Lifetime& buffer) { return buffer.size == 0; });
  return buffers;
}

PlanFile read_problem(const PlanArguments& arguments) {
  Progress progress("reading", Progress::Unit::bytes);
  trace::Input input(arguments.file, progress.callback());
  if (!is_plan_csv(input)) {
    return PlanFile(lifetimes_of(trace::read_trace(input, arguments.device)));
  }
  if (arguments.device) {
    input.fail("--device is for traces, and this is a list of buffers");
  }
  std::string bytes;
  for (std::string_view chunk; !(chunk = input.peek(64 * KiB)).empty(); input.skip(chunk.size())) {
    if (bytes.append(chunk).size() > GiB) {
      input.fail("a list of buffers has at most 1 GiB");
    }
  }
  return PlanFile::parse(bytes, input.name());
}

Plan search_with_progress(const PlanFile& problem, PlanOptions options) {
  Progress progress("planning");
  options.progress = [&](const PlanProgress& now) {
    progress.update(report::to_text(now));
    return !plan_interrupted;
  };
  catch_first_interrupt();
  return make_plan(problem.buffers(), options);
}

}  // namespace

Outcome run_plan(const PlanArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return Seconds(std::chrono::steady_clock::now() - start); };
  const Seconds time = parse_seconds(arguments.time);
  report::Planning planning{.file = arguments.file};
  if (arguments.capacity) {
    planning.capacity = parse_capacity(*arguments.capacity);
  }
  const OutputFile output{"--output", arguments.output.value_or(""), OutputKind::plan};
  if (arguments.output) {
    output.check(arguments.file);
  }
  PlanFile problem = read_problem(arguments);
  if (arguments.ignore_offsets) {
    problem.clear_offsets();
  }
  planning.buffers = problem.buffers().size();
  for (const Lifetime& buffer : problem.buffers()) {
    planning.fixed_buffers += buffer.offset ? 1 : 0;
  }

  // The time is for the whole command, unless reading has taken half of it. Some is kept for the
  // verifier and the output.
  const Seconds left = std::max<Seconds>(0.97 * time - 2 * elapsed(), time / 2);
  planning.plan = search_with_progress(
      problem, {.capacity = planning.capacity, .time = left, .threads = arguments.threads});
  const PlanStatus status = planning.plan.status;
  planning.interrupted = plan_interrupted;
  if (arguments.output &&
      (planning.plan.fits() || (planning.interrupted && status == PlanStatus::not_found))) {
    output.check_kind();
    problem.write(output.path, planning.plan.buffers);
    planning.output = arguments.output;
  }
  planning.seconds = elapsed().count();
  return {arguments.json ? report::to_json(planning) : report::to_text(planning),
          planning.plan.fits() ? ExitStatus::done : ExitStatus::no};
}

}  // namespace tenure::cli
