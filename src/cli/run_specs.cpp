#include "cli/run_specs.hpp"

#include <stdexcept>

#include "base/text.hpp"
#include "cli/child_process.hpp"
#include "tenure/spec.hpp"

namespace tenure::cli {
namespace {

// What PyTorch's kernels may assume of a tensor.
constexpr std::size_t needed_alignment = 64;

void stop_recording(Spec& spec) {
  spec.set("record", "off");
  if (!spec.arguments.empty() && source_of(spec).column != spec.arguments.front().column) {
    stop_recording(spec.arguments.front());
  }
}

void try_spec(Spec spec) {
  const Spec source = source_of(spec);
  const bool names_source = source.column != 0;
  for (const std::string_view name : {"sim", "null", "file", "disk"}) {
    if (names_source && source.name == name) {
      throw std::invalid_argument("a framework cannot compute in " + quote(name) +
                                  " memory; leave the source out, or name host or cuda");
    }
  }
  stop_recording(spec);
  try {
    const auto allocator = open_allocator(spec, open_source(names_source ? source : Spec{"host"}));
    const Address first = allocator->try_allocate(1).address;
    if ((first | allocator->try_allocate(1).address) % needed_alignment != 0) {
      throw std::invalid_argument("frameworks need blocks that are aligned to 64 bytes");
    }
  } catch (const OutOfMemory&) {
    if (names_source) {  // or else it may be meant for a device that is larger than the host
      throw;
    }
  }
}

}  // namespace

std::string checked_specs(const std::vector<std::string>& specs) {
  std::string lines;
  for (const std::string& text : specs) {
    try {
      const Spec spec = Spec::parse(text);
      // Apart, so that no CUDA context stays in this process for as long as the program runs.
      run_apart([&] { try_spec(spec); });
      const std::string line = to_string(spec);
      if (line.find('\n') != line.npos) {
        throw std::invalid_argument("a value has a line break");
      }
      lines += line + '\n';
    } catch (const std::exception& error) {
      throw std::invalid_argument("--allocator " + quote_spec(text) + ": " + error.what());
    }
  }
  return lines;
}

}  // namespace tenure::cli
