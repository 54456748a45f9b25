#include "replay/layout.hpp"

#include <algorithm>
#include <map>

#include "base/arithmetic.hpp"
#include "replay/player.hpp"
#include "replay/torch_model.hpp"

namespace tenure::replay {
namespace {

// A range that is taken while it is held has evidently been given back in between.
std::vector<Span> spans_of(const std::vector<trace::SegmentChange>& changes) {
  std::vector<Span> spans;
  std::map<Address, Span> held;  // by their ends
  for (const trace::SegmentChange& change : changes) {
    const Address end = saturating_add(change.address, change.size);
    auto entry = held.upper_bound(change.address);
    while (end > change.address && entry != held.end() && entry->second.address < end) {
      const auto [top, span] = *entry;
      entry = held.erase(entry);
      const Address low = std::max(span.address, change.address);
      spans.push_back({low, std::min(top, end) - low, span.stream, span.begin, change.position});
      if (span.address < low) {
        held[low] = {span.address, low - span.address, span.stream, span.begin};
      }
      if (top > end) {
        held[top] = {end, top - end, span.stream, span.begin};
      }
    }
    if (!change.released && end > change.address) {
      held[end] = {change.address, end - change.address, change.stream, change.position};
    }
  }
  for (const auto& [end, span] : held) {
    spans.push_back(span);
  }
  std::sort(spans.begin(), spans.end(),
            [](const Span& a, const Span& b) { return a.address < b.address; });
  return spans;
}

}  // namespace

std::size_t Layout::peak_reserved_bytes() const noexcept {
  std::size_t peak = 0;
  for (const trace::ReservedBytes& step : reserved) {
    peak = std::max(peak, step.bytes);
  }
  return peak;
}

Layout recorded_layout(const trace::Trace& trace) {
  return {trace.addresses, trace.recorded_reserved, spans_of(trace.segment_changes), {}};
}

Layout replayed_layout(const trace::Trace& trace, const Candidate& candidate,
                       std::optional<std::size_t> capacity) {
  Layout layout;
  std::vector<trace::SegmentChange> changes;
  std::size_t position = 0;
  const Instance instance = candidate.open(capacity);
  if (!instance.allocator) {
    layout.stopped_at = 0;
    return layout;
  }
  Allocator& allocator = *instance.allocator;
  if (auto* model = dynamic_cast<TorchModel*>(&allocator)) {
    model->watch([&](Address address, std::size_t size, Stream stream, bool released) {
      changes.push_back({position, address, size, stream, released});
    });
  }
  layout.addresses.reserve(trace.sizes.size());
  layout.reserved.push_back({0, allocator.stats().reserved_bytes});
  const auto note = [&](std::size_t event, Address address) {
    position = event + 1;
    if (trace.events[event].action == trace::Event::Action::allocate) {
      layout.addresses.push_back(address);
    }
    const std::size_t reserved = allocator.stats().reserved_bytes;
    if (reserved != layout.reserved.back().bytes) {
      layout.reserved.push_back({position, reserved});
    }
  };
  if (const std::optional<Refusal> refusal = Player(trace, allocator).play(false, note)) {
    layout.stopped_at = refusal->event;
  }
  layout.spans = spans_of(changes);
  return layout;
}

}  // namespace tenure::replay
