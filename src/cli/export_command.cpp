#include "cli/export_command.hpp"

#include <unistd.h>

#include "base/text.hpp"
#include "cli/output_file.hpp"
#include "cli/progress.hpp"
#include "replay/torch_model.hpp"
#include "report/figures.hpp"
#include "trace/layout.hpp"
#include "trace/read.hpp"
#include "trace/snapshot_writer.hpp"

namespace tenure::cli {
namespace {

std::string export_summary(const std::string& output, const trace::Trace& trace, bool simulated) {
  std::string text = printable(output) + ": a PyTorch snapshot of device " +
                     trace::device_label(trace.device) + ", with " +
                     report::counted(trace.sizes.size(), "allocation") + " and a live peak of " +
                     format_size(trace.peak_live_bytes) + ".\n";
  if (simulated) {
    text += "Its addresses and segments are simulated, by the model of PyTorch's allocator.\n";
  }
  std::string others;
  for (const int device : trace.other_devices) {
    others += (others.empty() ? "" : ", ") + trace::device_label(device);
  }
  return others.empty() ? text : text + "Also in the input, for --device: " + others + ".\n";
}

}  // namespace

Outcome run_export(const ExportArguments& arguments) {
  const bool piped = arguments.output == "-";
  const OutputFile output{"--output", arguments.output, OutputKind::snapshot};
  if (!piped) {
    output.check(arguments.file);
  } else if (::isatty(STDOUT_FILENO) == 1) {
    throw Error(ErrorCode::invalid_argument,
                "--output: a snapshot is binary, and this is a terminal");
  }
  trace::Trace trace = trace::read_trace(arguments.file, arguments.device,
                                         Progress("reading", Progress::Unit::bytes).callback());
  const bool simulated = !trace::has_layout(trace);
  if (simulated) {
    replay::TorchModel model(false, unlimited);
    trace::simulate_layout(trace, model);
  }
  std::string snapshot = trace::pickled_snapshot(trace, simulated);
  if (piped) {
    return {std::move(snapshot)};
  }
  output.write(snapshot);
  return {export_summary(arguments.output, trace, simulated)};
}

}  // namespace tenure::cli
