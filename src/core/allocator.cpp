#include "tenure/allocator.hpp"

#include <ostream>

#include "base/text.hpp"
#include "core/named_stats.hpp"
#include "tenure/buffer.hpp"

namespace tenure {

std::vector<NamedStat> Allocator::named_stats() const {
  return name_common_stats(stats());
}

View share(Buffer buffer) {
  const Region region = buffer.region();
  return Storage(region, std::make_shared<Buffer>(std::move(buffer)));
}

std::ostream& operator<<(std::ostream& out, Block block) {
  return out << (block ? "block at " + to_hex(block.address) : "empty block");
}

std::ostream& operator<<(std::ostream& out, const Stats& stats) {
  return out << format_size(stats.live_bytes) << " live (peak "
             << format_size(stats.peak_live_bytes) << "), " << format_size(stats.reserved_bytes)
             << " reserved (peak " << format_size(stats.peak_reserved_bytes) << "), "
             << stats.driver_calls << " driver calls";
}

std::ostream& operator<<(std::ostream& out, const Allocator& allocator) {
  return out << allocator.name() << ": " << allocator.stats();
}

std::ostream& operator<<(std::ostream& out, const Buffer& buffer) {
  return out << "buffer of " << buffer.region();
}

}  // namespace tenure
