#include "trace/layout.hpp"

#include <map>

#include "base/arithmetic.hpp"
#include "tenure/error.hpp"

namespace tenure::trace {
namespace {

constexpr Address layout_base = Address{0x7000} << 32;  // where a driver's addresses are
constexpr std::size_t layout_rounding = 512;

// Its live blocks, and free ones between them.
Segment tile(const SegmentChange& range, const std::map<Address, BlockId>& live,
             const Trace& trace) {
  Segment segment;
  segment.address = range.address;
  segment.size = range.size;
  segment.stream = range.stream;
  segment.small = range.size == 2 * MiB;
  const Address end = range.address + range.size;
  Address next = range.address;
  const auto skip_to = [&](Address address) {
    if (address != next) {
      segment.blocks.push_back({next, address - next});
    }
  };
  for (auto entry = live.lower_bound(next); entry != live.end() && entry->first < end; ++entry) {
    const auto [address, block] = *entry;
    skip_to(address);
    const std::size_t size = align_up(trace.sizes[block], layout_rounding);
    segment.blocks.push_back({address, size, trace.sizes[block], Segment::Block::State::live,
                              trace.origin_of(block).stack});
    next = address + size;
  }
  skip_to(end);
  return segment;
}

}  // namespace

bool has_layout(const Trace& trace) noexcept {
  return trace.addresses.size() == trace.sizes.size() && !trace.segment_changes.empty();
}

void simulate_layout(Trace& trace, Allocator& model) {
  trace.addresses.assign(trace.sizes.size(), 0);
  trace.segment_changes.clear();
  trace.segments.clear();
  trace.delayed_frees.clear();
  std::vector<std::uint64_t> tokens(trace.sizes.size());
  std::map<Address, BlockId> live;
  std::size_t reserved = 0;
  for (std::size_t position = 0; position < trace.events.size(); ++position) {
    const Event& event = trace.events[position];
    Address& address = trace.addresses[event.block];
    if (event.action == Event::Action::free) {
      model.free({address - layout_base, tokens[event.block]}, event.stream);
      live.erase(address);
    } else if (event.action == Event::Action::allocate) {
      const Block block = model.try_allocate(trace.sizes[event.block], event.stream);
      if (!block) {
        throw Error(ErrorCode::invalid_argument,
                    "allocation " + std::to_string(event.block + 1) + ", of " +
                        format_size(trace.sizes[event.block]) + ", is too large to simulate");
      }
      address = layout_base + block.address;
      tokens[event.block] = block.token;
      live[address] = event.block;
      if (const std::size_t now = model.stats().reserved_bytes; now != reserved) {
        trace.segment_changes.push_back({position, address, now - reserved, event.stream});
        reserved = now;
      }
    }
  }
  for (const SegmentChange& range : trace.segment_changes) {
    trace.segments.push_back(tile(range, live, trace));
  }
}

}  // namespace tenure::trace
