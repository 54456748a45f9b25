// Any bytes give an `Error`, or a trace that keeps the promises of trace.hpp and that reads back
// the same after an export. The readers recognise formats by content, so the seeds choose the
// reader.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "fuzz/target.hpp"
#include "replay/torch_model.hpp"
#include "trace/layout.hpp"
#include "trace/read.hpp"
#include "trace/snapshot_writer.hpp"

namespace tenure::test {
namespace {

trace::Trace read_bytes(std::string_view bytes) {
  static const int file = ::memfd_create("trace", 0);
  require(::ftruncate(file, 0) == 0 &&
              ::pwrite(file, bytes.data(), bytes.size(), 0) == static_cast<ssize_t>(bytes.size()),
          "the input can be written");
  return trace::read_trace("/dev/fd/" + std::to_string(file));
}

template <typename Item>
void check_positions(const std::vector<Item>& items, const trace::Trace& trace) {
  std::size_t last = 0;
  for (const Item& item : items) {
    require(item.position >= last && item.position <= trace.events.size(),
            "positions are in order");
    last = item.position;
  }
}

void check_events(const trace::Trace& trace) {
  std::vector<bool> is_live;
  std::size_t live = 0;
  std::size_t peak = 0;
  for (const trace::Event& event : trace.events) {
    const std::size_t size = trace.sizes.at(event.block);
    if (event.action == trace::Event::Action::allocate) {
      require(event.block == is_live.size() && size != 0,
              "blocks come in order, and are not empty");
      is_live.push_back(true);
      peak = std::max(peak, live += size);
      continue;
    }
    require(is_live.at(event.block), "only a live block is freed or used");
    if (event.action == trace::Event::Action::free) {
      is_live[event.block] = false;
      live -= size;
    }
  }
  require(peak == trace.peak_live_bytes && is_live.size() == trace.sizes.size(), "the totals hold");
}

void check_trace(const trace::Trace& trace) {
  check_events(trace);
  require(trace.times.empty() || trace.times.size() == trace.events.size(),
          "each event has a time");
  require(std::is_sorted(trace.times.begin(), trace.times.end()), "time never falls");
  require(trace.addresses.empty() || trace.addresses.size() == trace.sizes.size(),
          "each block has an address");
  for (const trace::Origin& origin : trace.origins) {
    require(std::max(origin.tag, origin.site) < trace.texts.size(), "texts exist");
    for (const std::uint32_t frame : trace.stacks.at(origin.stack)) {
      require(frame < trace.frames.size(), "frames exist");
    }
  }
  check_positions(trace.refusals, trace);
  check_positions(trace.markers, trace);
  check_positions(trace.delayed_frees, trace);
  check_positions(trace.recorded_reserved, trace);
  check_positions(trace.segment_changes, trace);
}

void fuzz_trace(std::string_view bytes) {
  trace::Trace trace;
  bool simulated = false;
  try {
    trace = read_bytes(bytes);
    check_trace(trace);
    simulated = !trace::has_layout(trace);
    if (simulated) {
      replay::TorchModel model(false, unlimited);
      trace::simulate_layout(trace, model);
    }
  } catch (const Error&) {
    return;
  }
  const trace::Trace again = read_bytes(trace::pickled_snapshot(trace, simulated));
  check_trace(again);
  require(again.events == trace.events && again.sizes == trace.sizes, "an export reads back");
}

const FuzzTarget trace_target("trace", fuzz_trace);

}  // namespace
}  // namespace tenure::test
