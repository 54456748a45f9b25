#include "trace/read.hpp"

#include <array>
#include <utility>

#include "base/text.hpp"
#include "trace/json.hpp"
#include "trace/limits.hpp"
#include "trace/pickle.hpp"
#include "trace/profile_reader.hpp"
#include "trace/rmm_reader.hpp"
#include "trace/snapshot_reader.hpp"
#include "trace/text_reader.hpp"

namespace tenure::trace {
namespace {

// The files that people are most likely to bring by mistake.
std::string guess(std::string_view start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 10> signs{{
      {"PK\x03\x04", "it is a zip archive, as torch.save writes"},
      {"version https://git-lfs", "it is a Git LFS pointer; run 'git lfs pull'"},
      {"\x1f\x8b", "it is gzipped twice; unpack it once"},
      {"BZh", "it is packed with bzip2; unpack it first"},
      {"\xfd\x37zXZ", "it is packed with xz; unpack it first"},
      {"\x28\xb5\x2f\xfd", "it is packed with zstd; unpack it first"},
      {"SQLite format", "it is an SQLite database"},
      {"Event Type,Device ID", "it is a log of RMM's first interface, from csv_log()"},
      {"<", "it looks like HTML"},
      {"(", "it looks like a pickle of protocol 0"},
  }};
  for (const auto& [sign, meaning] : signs) {
    if (start.starts_with(sign)) {
      return " (" + std::string(meaning) + ")";
    }
  }
  const bool tar = start.size() > 257 && start.substr(257).starts_with("ustar");
  if (tar) {
    return " (it is a tar archive; unpack it first)";
  }
  if (start.find(",allocate,0x") != start.npos) {
    return " (it looks like an RMM log without its header, Thread,Time,Action,Pointer,Size,Stream)";
  }
  const std::size_t line_end = start.find('\n');
  const std::string header = to_lower(start.substr(0, line_end));
  if (header.find("lower") != header.npos && header.find("upper") != header.npos) {
    return " (it looks like a list of buffers, which is for 'tenure plan')";
  }
  const bool titled = line_end != start.npos && starts_as_json(start.substr(line_end));
  return titled ? " (it looks like JSON under a line of other text; remove that line)" : "";
}

// The document goes before the trace is built, since it is the larger of the two.
Trace read_snapshot(std::optional<Document>& document, Value root, std::optional<int> device) {
  const Input& input = document->input();
  Snapshot snapshot = extract_snapshot(*document, root, device);
  document.reset();
  return trace_of(std::move(snapshot), input);
}

Trace read_pickled(Input& input, std::optional<int> device) {
  std::optional<Document> document(input);
  const Value root = read_pickle(input, *document);
  if (!is_snapshot(*document, root)) {
    input.fail(
        "it is a pickle, but not a PyTorch memory snapshot: it has no 'segments' and no "
        "'device_traces'");
  }
  return read_snapshot(document, root, device);
}

Trace read_from_json(Input& input, std::optional<int> device) {
  std::optional<Document> document(input);
  Profile profile(*document);
  const Value root =
      read_json(input, *document, "traceEvents", [&](Value event) { return profile.take(event); });
  if (profile.is_one() || Fields(*document).has(root, "traceEvents")) {
    return trace_of(std::move(profile), *document, root, device);
  }
  if (profile.events() != 0 || !is_snapshot(*document, root)) {
    input.fail(
        "it is JSON, but neither a profiler trace nor a PyTorch memory snapshot: it has no "
        "'traceEvents', 'segments' or 'device_traces'");
  }
  return read_snapshot(document, root, device);
}

}  // namespace

Trace read_trace(const std::string& path, std::optional<int> device,
                 const OnProgress& on_progress) {
  Input input(path, on_progress);
  return read_trace(input, device);
}

Trace read_trace(Input& input, std::optional<int> device) {
  if (is_pickle(input)) {
    return read_pickled(input, device);
  }
  const std::string_view start = input.peek(max_line_size);
  if (const std::string_view text = strip(start);
      text.starts_with('{') && text.substr(0, text.find('}')).find("\"hash_ids\"") != text.npos) {
    input.fail("line 1: it is a trace of requests, which is for 'tenure kv'");
  }
  if (starts_as_json(start)) {
    return read_from_json(input, device);
  }
  if (is_text_trace(start)) {
    return read_text_trace(input, device);
  }
  if (is_rmm_log(start)) {
    return read_rmm_log(input, device);
  }
  if (strip(start).empty()) {
    input.fail(start.size() < max_line_size ? "the file is empty"
                                            : "byte 0: it starts with 64 KiB of white space");
  }
  input.fail("byte 0: unknown format" + guess(strip(start)) +
             "; expected a PyTorch memory snapshot (a pickle of protocol 2 or later, or JSON), a "
             "PyTorch profiler trace, an RMM log, or a trace that starts with 'tenure-trace 1'");
}

}  // namespace tenure::trace
