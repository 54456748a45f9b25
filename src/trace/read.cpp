#include "trace/read.hpp"

#include "base/text.hpp"
#include "trace/input.hpp"
#include "trace/line_reader.hpp"
#include "trace/pickle.hpp"
#include "trace/snapshot_reader.hpp"
#include "trace/text_reader.hpp"

namespace tenure::trace {
namespace {

// The files that people are most likely to bring by mistake.
std::string guess(std::string_view start) {
  if (start.starts_with("PK\x03\x04")) {
    return " (it is a zip archive, as torch.save writes)";
  }
  if (start.starts_with("version https://git-lfs")) {
    return " (it is a Git LFS pointer; run 'git lfs pull')";
  }
  if (start.starts_with('{') || start.starts_with('[')) {
    return " (it looks like JSON)";
  }
  return start.starts_with('<') ? " (it looks like HTML)" : "";
}

}  // namespace

Trace read_trace(const std::string& path, std::optional<int> device,
                 const OnProgress& on_progress) {
  Input input(path, on_progress);
  if (Pickle::recognise(input)) {
    return read_snapshot(input, device);
  }
  if (is_text_trace(input)) {
    return read_text_trace(input, device);
  }
  const std::string start = LineReader::preview(input);
  if (strip(start).empty()) {
    input.fail("the file is empty");
  }
  input.fail("byte 0: unknown format" + guess(strip(start)) +
             "; expected a PyTorch memory snapshot (a pickle of protocol 2 or later), or a trace "
             "that starts with 'tenure-trace 1'");
}

}  // namespace tenure::trace
