// The command line's grammar. CLI11 is slow to compile, so no other file includes it.
#include <iostream>
#include <new>

#include <CLI/CLI.hpp>

#include "base/home.hpp"
#include "base/text.hpp"
#include "cli/export_command.hpp"
#include "cli/kv_command.hpp"
#include "cli/plan_command.hpp"
#include "cli/replay_command.hpp"
#include "cli/run_command.hpp"
#include "cli/serve_command.hpp"
#include "report/doctor_report.hpp"
#include "trace/limits.hpp"
#include "trace/trace.hpp"

namespace tenure::cli {
namespace {

CLI::Validator whole_number(unsigned least, unsigned most) {
  const auto check = [=](std::string& text) -> std::string {
    unsigned value = 0;
    const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (status != std::errc{} || end != text.data() + text.size() || value < least ||
        value > most) {
      return quote(text) + " is not a whole number from " + std::to_string(least) + " to " +
             std::to_string(most);
    }
    text = std::to_string(value);  // CLI11 would read 010 as octal
    return "";
  };
  return {check, ""};
}

// What names a trace and picks its device.
void add_trace(CLI::App& command, std::string& file, std::optional<int>& device) {
  command
      .add_option("FILE", file,
                  "A PyTorch memory snapshot or profiler trace, an RMM log or a Tenure trace, "
                  "gzipped or not; - for standard input")
      ->required();
  const auto check = [number =
                          whole_number(0, trace::max_device)](std::string& text) -> std::string {
    if (equals_ignoring_case(text, trace::device_label(trace::cpu_device))) {
      text = std::to_string(trace::cpu_device);
      return "";
    }
    for (const std::string_view kind : {"cuda:", "gpu:"}) {
      text.erase(0, to_lower(text).starts_with(kind) ? kind.size() : 0);
    }
    const std::string flaw = number(text);
    return flaw.empty() ? flaw : flaw + ", or cpu";
  };
  command
      .add_option(
          "--device", device,
          "A device's number, or cpu in a profiler trace (default: the one with most events)")
      ->type_name("N")
      ->transform(CLI::Validator(check, ""));
}

void add_replay(CLI::App& app, ReplayArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("replay", "Say where a trace's memory went, and what would fit");
  add_trace(command, arguments.file, arguments.device);
  command
      .add_option("--allocator", arguments.allocators,
                  "A spec such as 'pool(shm)', or the model torch or torch-expandable; repeatable "
                  "(default: pool, both models on a GPU, and the allocator that made a recording)")
      ->type_name("SPEC")
      ->allow_extra_args(false);
  command.add_option("--capacity", arguments.capacity, "The memory of the device, such as 24GiB")
      ->type_name("SIZE");
  command.add_option("--passes", arguments.passes, "How often to play the trace (default: 1)")
      ->type_name("N")
      ->transform(whole_number(1, 1'000'000));
  command.add_flag("--json", arguments.json, "Print one JSON object instead of the table");
  command.add_option("--html", arguments.html, "Also write a page with the verdict and charts")
      ->type_name("OUT")
      ->transform(expand_home);
}

void add_plan(CLI::App& app, PlanArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("plan", "Give a workload's buffers fixed offsets in one arena");
  add_trace(command, arguments.file, arguments.device);
  command.get_option("FILE")->description(
      "A CSV of buffers (id, lower, upper, size), or any trace that replay reads; - for standard "
      "input");
  command
      .add_option("--capacity", arguments.capacity,
                  "Look for a fit in this size (default: look for the lowest plan)")
      ->type_name("SIZE");
  command.add_option("--time", arguments.time, "How long to look at most (default: 10)")
      ->type_name("SECONDS");
  command.add_option("-o,--output", arguments.output, "Write the buffers with their offsets")
      ->type_name("OUT.csv")
      ->transform(expand_home);
  command.add_flag("--ignore-offsets", arguments.ignore_offsets,
                   "Place anew the buffers whose offsets the file fixes");
  command
      .add_option("--threads", arguments.threads, "How many to use (default: one for each core)")
      ->type_name("N")
      ->transform(whole_number(1, 4096));
  command.add_flag("--json", arguments.json, "Print one JSON object instead of the text");
}

void add_kv(CLI::App& app, KvArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("kv", "Play a trace of requests on a block store, and count its hits");
  command
      .add_option("FILE", arguments.file,
                  "A Mooncake request trace (JSON Lines), gzipped or not; - for standard input")
      ->required();
  command
      .add_option("--store", arguments.store,
                  "A spec such as 'tiers(host(size=8GiB), disk(dir=D, size=1TiB))' or "
                  "'server(socket=PATH)'; add eviction=lru to tiers to compare with LRU")
      ->type_name("SPEC")
      ->required();
  command.add_option("--block", arguments.block, "The bytes of one block, such as 1MiB")
      ->type_name("SIZE")
      ->required();
  command.add_flag("--json", arguments.json, "Print one JSON object instead of the table");
}

void add_serve(CLI::App& app, ServeArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("serve", "Hold a block store for all processes of this machine");
  command
      .add_option("--store", arguments.store,
                  "A spec such as 'tiers(host(size=8GiB), disk(dir=D, size=1TiB))', or default or "
                  "'default(dir=D)' for sizes that suit this machine")
      ->type_name("SPEC")
      ->required();
  command.add_option("--socket", arguments.socket, "Where clients find it: server(socket=PATH)")
      ->type_name("PATH")
      ->transform(expand_home)
      ->required();
  command
      .add_option("--group", arguments.group,
                  "Also admit this group, whose members can then read and change every block "
                  "(default: only this user)")
      ->type_name("NAME");
  command
      .add_option("--idle-exit", arguments.idle_exit,
                  "Exit after this long without a client (default: never)")
      ->type_name("SECONDS")
      ->transform(whole_number(1, 1'000'000'000));
}

void add_export(CLI::App& app, ExportArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("export", "Write a trace as a snapshot that PyTorch's tools read");
  add_trace(command, arguments.file, arguments.device);
  command.add_option("-o,--output", arguments.output, "The pickle to write; - for standard output")
      ->type_name("OUT")
      ->transform(expand_home)
      ->required();
}

void add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App& command = *app.add_subcommand(
      "run", "Run a Python program with its NumPy, PyTorch, CuPy, RMM and Numba memory in Tenure");
  command
      .add_option("--allocator", arguments.allocators,
                  "A spec such as 'pool(limit=8GiB)'; one that names a source applies only to that "
                  "memory; repeatable (default: pool)")
      ->type_name("SPEC")
      ->allow_extra_args(false);
  command
      .add_option("--limit", arguments.limit,
                  "The most memory that tensors take: on each GPU, or with none on the host "
                  "(default with --offload: what is there, less other uses and a margin)")
      ->type_name("SIZE");
  command
      .add_option("--offload", arguments.offload,
                  "Where tensors go past the limit: pinned for a GPU; disk or 'disk(dir=D)' for "
                  "the host")
      ->type_name("SOURCE");
  CLI::Option* record =
      command.add_option("--record", arguments.record, "Write a trace; each rank gets its own")
          ->type_name("OUT")
          ->transform(expand_home);
  command.add_flag("--lines", arguments.lines, "Record the Python line of each allocation")
      ->needs(record);
  command.add_flag("--quiet", arguments.quiet, "Print no summary");
  command.footer("The program follows the options: tenure run [OPTIONS] -- COMMAND...");
}

// Cuts the program of `tenure run` off the arguments, since none of its words is for the parser.
std::span<char*> take_program(int& argc, char** argv) {
  if (argc < 2 || argv[1] != std::string_view("run")) {
    return {};
  }
  char** const end = argv + argc;
  char** word = argv + 2;
  while (word != end && **word == '-' && *word != std::string_view("--")) {
    const std::string_view option = *word++;
    const bool takes_value = option == "--allocator" || option == "--limit" ||
                             option == "--offload" || option == "--record";
    word += takes_value && word != end && *word != std::string_view("--") ? 1 : 0;
  }
  argc = static_cast<int>(word - argv);
  return {word != end && **word == '-' ? word + 1 : word, end};
}

struct DoctorArguments {
  std::string dir = "/var/tmp";  // on a real disk, where /tmp often is not
  std::string s3_url;
  bool json = false;
};

void add_doctor(CLI::App& app, DoctorArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("doctor", "Say which back ends work here, and if not, why");
  command.add_option("--dir", arguments.dir, "Where to try the disk (default: /var/tmp)")
      ->type_name("DIR")
      ->transform(expand_home);
  command.add_option("--s3", arguments.s3_url, "A bucket to try (default: contact nothing)")
      ->type_name("URL");
  command.add_flag("--json", arguments.json, "Print one JSON object instead of the table");
}

// The first word that nothing took, with the nearest option or command. Empty if there is none.
std::string describe_stray_word(const CLI::App& app) {
  const std::vector<std::string> strays = app.remaining();
  const std::string word = strays.empty() ? "" : strays.front().substr(0, strays.front().find('='));
  if (word.empty() || word == "--") {
    return "";
  }
  const bool is_option = word.size() > 1 && word.starts_with('-');
  if (!is_option && app.get_parent() != nullptr) {
    return "one word too many, " + quote(strays.front()) + "; quote a value that has spaces";
  }
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) {
    if (is_option && option->nonpositional()) {
      names.push_back(option->get_name());
    }
  }
  for (const CLI::App* command : app.get_subcommands([&](const CLI::App*) { return !is_option; })) {
    names.push_back(command->get_name());
  }
  const bool is_near = std::any_of(names.begin(), names.end(), [&](const std::string& name) {
    return edit_distance(word, name) <= std::max<std::size_t>(name.size() / 3, 2);
  });
  return (is_option ? "unknown option " : "unknown command ") + quote(word) +
         (is_near ? "; " + suggest(word, {names.begin(), names.end()}) : "");
}

std::string describe_mistake(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  std::string words = describe_stray_word(app);
  if (words.empty() && !chosen.empty()) {
    words = describe_stray_word(*chosen.front());
  }
  return (words.empty() ? error.what() : words) + "; see 'tenure " +
         (chosen.empty() ? "" : chosen.front()->get_name() + " ") + "--help'";
}

Outcome run(int argc, char** argv) {
  CLI::App app("Tenure, a memory manager for machine-learning runtimes", "tenure");
  app.set_version_flag("--version", "tenure " TENURE_VERSION);
  ReplayArguments replay;
  add_replay(app, replay);
  PlanArguments plan;
  add_plan(app, plan);
  KvArguments kv;
  add_kv(app, kv);
  ServeArguments serve;
  add_serve(app, serve);
  ExportArguments conversion;
  add_export(app, conversion);
  RunArguments program;
  add_run(app, program);
  program.command = take_program(argc, argv);
  DoctorArguments examination;
  add_doctor(app, examination);
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& success) {
    std::ostringstream text;
    app.exit(success, text);
    return {text.str()};
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(describe_mistake(app, error));
  }
  if (app.got_subcommand("replay")) {
    return run_replay(replay);
  }
  if (app.got_subcommand("plan")) {
    return run_plan(plan);
  }
  if (app.got_subcommand("kv")) {
    return run_kv(kv);
  }
  if (app.got_subcommand("serve")) {
    return run_serve(serve);
  }
  if (app.got_subcommand("export")) {
    return run_export(conversion);
  }
  if (app.got_subcommand("run")) {
    run_program(program);
  }
  if (app.got_subcommand("doctor")) {
    const std::vector<doctor::Finding> findings =
        doctor::examine(examination.dir, examination.s3_url);
    return {examination.json ? report::to_json(findings) : report::to_text(findings)};
  }
  throw std::invalid_argument("name a command, as in 'tenure replay FILE'; see 'tenure --help'");
}

int fail(std::string_view reason) {
  std::cerr << "tenure: " << printable(reason) << '\n';
  return static_cast<int>(ExitStatus::bad_input);
}

}  // namespace
}  // namespace tenure::cli

int main(int argc, char** argv) {
  using namespace tenure::cli;
  try {
    const Outcome outcome = run(argc, argv);
    if (!(std::cout << outcome.output << std::flush)) {
      return fail("cannot write to standard output");
    }
    return static_cast<int>(outcome.status);
  } catch (const std::bad_alloc&) {
    return fail("this machine has too little memory for that input");
  } catch (const std::exception& error) {
    return fail(error.what());
  }
}
