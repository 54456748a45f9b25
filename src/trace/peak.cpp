#include "trace/peak.hpp"

#include <algorithm>
#include <tuple>

namespace tenure::trace {

std::vector<Share> shares_of_peak(const Trace& trace, std::uint32_t Origin::*field) {
  std::vector<Share> shares;
  shares.reserve(trace.texts.size());
  for (const std::string& text : trace.texts) {
    shares.push_back({text});
  }
  std::size_t live = 0;
  for (auto event = trace.events.begin();
       event != trace.events.end() && live < trace.peak_live_bytes; ++event) {
    Share& share = shares[trace.origin_of(event->block).*field];
    const std::size_t size = trace.sizes[event->block];
    if (event->action == Event::Action::allocate) {
      ++share.blocks;
      share.bytes += size;
      live += size;
    } else if (event->action == Event::Action::free) {
      --share.blocks;
      share.bytes -= size;
      live -= size;
    }
  }
  if (shares.front().bytes == live) {
    return {};
  }
  std::erase_if(shares, [](const Share& share) { return share.blocks == 0; });
  std::sort(shares.begin(), shares.end(), [](const Share& a, const Share& b) {
    return std::tie(b.bytes, a.name) < std::tie(a.bytes, b.name);
  });
  return shares;
}

}  // namespace tenure::trace
