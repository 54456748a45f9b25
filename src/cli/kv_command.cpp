#include "cli/kv_command.hpp"

#include "cli/progress.hpp"
#include "report/kv_report.hpp"
#include "tenure/spec.hpp"

namespace tenure::cli {
namespace {

trace::Requests load_requests(const std::string& file) {
  Progress progress("reading", Progress::Unit::bytes);
  return trace::read_requests(file, progress.callback());
}

// An engine may start before its server, but a replay without one would measure nothing.
void require_servers(const Spec& spec) {
  if (spec.name == "server") {
    Spec probe = spec;
    probe.set("required", "true");
    open_store(to_string(probe), {});
  }
  for (const Spec& argument : spec.arguments) {
    require_servers(argument);
  }
}

}  // namespace

Outcome run_kv(const KvArguments& arguments) {
  const std::size_t block = read_option("--block", [&] { return parse_size(arguments.block); });
  if (block == 0) {
    throw Error(ErrorCode::invalid_argument, "--block: a block must have at least one byte");
  }
  read_option("--store", [&] { require_servers(Spec::parse(arguments.store)); });

  // Opening a disk tier may change it, so a bad file is refused before that.
  const trace::Requests requests = load_requests(arguments.file);
  const std::shared_ptr<BlockStore> store =
      read_option("--store", [&] { return open_store(arguments.store, {.block_size = block}); });
  Progress progress("blocks");
  const replay::KvResult result = read_option(
      "--store", [&] { return replay::replay_requests(requests, *store, progress.callback()); });
  return {arguments.json ? report::to_json(result) : report::to_text(result),
          result.wrong == 0 ? ExitStatus::done : ExitStatus::no};
}

}  // namespace tenure::cli
