#include "report/page_layout.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "report/packed_column.hpp"

namespace tenure::report {
namespace {

// The stretches of addresses that are in use, laid end to end.
class Islands {
 public:
  explicit Islands(std::vector<std::pair<Address, std::size_t>> ranges) {
    constexpr std::size_t unit = 512;  // which keeps the offsets as round as the addresses
    std::sort(ranges.begin(), ranges.end());
    Address end = 0;
    for (const auto& [address, size] : ranges) {
      if (starts_.empty() || align_down(address, unit) > end) {
        end = align_down(address, unit);
        starts_.push_back(end);
        offsets_.push_back(height_);
      }
      const Address top = align_down(saturating_add(address, size + unit - 1), unit);
      height_ += saturating_subtract(top, end);
      end = std::max(end, top);
    }
  }

  std::uint64_t height() const noexcept { return height_; }

  std::uint64_t offset_of(Address address) const {
    const auto island = std::upper_bound(starts_.begin(), starts_.end(), address) - 1;
    return offsets_[island - starts_.begin()] + (address - *island);
  }

  // In halves, since a script's numbers cannot hold an address.
  std::string json() const {
    Column high;
    Column low;
    for (const Address start : starts_) {
      high.push_back(start >> 32);
      low.push_back(start & 0xffffffff);
    }
    return fmt::format(R"({{"offset":{},"high":{},"low":{}}})",
                       pack(offsets_, Packing::differences), pack(high, Packing::differences),
                       pack(low, Packing::differences));
  }

 private:
  Column starts_;
  Column offsets_;
  std::uint64_t height_ = 0;
};

// The moment after the last that the allocator reached.
std::size_t end_of(const trace::Trace& trace, const replay::Layout& layout) {
  return moment_at(trace, layout.stopped_at.value_or(trace.events.size())) + 1;
}

}  // namespace

std::string curve_fields(const trace::Trace& trace, const replay::Layout& layout) {
  Column moments;
  Column bytes;
  for (const trace::ReservedBytes& step : layout.reserved) {
    if (step.position <= trace.live_at_start && !moments.empty()) {
      bytes.back() = step.bytes;
    } else {
      moments.push_back(moment_at(trace, step.position));
      bytes.push_back(step.bytes);
    }
  }
  return fmt::format(R"("end":{},"columns":{{"moment":{},"bytes":{}}})", end_of(trace, layout),
                     pack(moments, Packing::differences), pack(bytes, Packing::differences));
}

std::string map_fields(const trace::Trace& trace, const replay::Layout& layout) {
  // Blocks whose address is unknown, which a file gives as 0, are stacked from there.
  Column offsets = layout.addresses;
  std::vector<std::pair<Address, std::size_t>> ranges;
  const bool replayed = layout.addresses != trace.addresses;
  Address unknown = 0;
  for (std::size_t block = 0; block < offsets.size(); ++block) {
    if (offsets[block] == 0 && !replayed) {
      offsets[block] = std::exchange(unknown, unknown + align_up(trace.sizes[block], 512));
    }
    ranges.emplace_back(offsets[block], trace.sizes[block]);
  }
  for (const replay::Span& span : layout.spans) {
    ranges.emplace_back(span.address, span.size);
  }
  const Islands islands(std::move(ranges));
  for (std::uint64_t& offset : offsets) {
    offset = islands.offset_of(offset);
  }
  Column begin, end, offset, size;
  for (const replay::Span& span : layout.spans) {
    begin.push_back(moment_at(trace, span.begin));
    end.push_back(std::min(moment_at(trace, span.end), end_of(trace, layout) - 1) + 1);
    offset.push_back(islands.offset_of(span.address));
    size.push_back(span.size);
  }
  return fmt::format(R"("end":{},"unplaced":{},"height":{},"offset":{},"islands":{},)"
                     R"("spans":{{"begin":{},"end":{},"offset":{},"size":{}}})",
                     end_of(trace, layout), unknown, islands.height(),
                     pack(offsets, Packing::differences), islands.json(), pack(begin), pack(end),
                     pack(offset, Packing::differences), pack(size));
}

}  // namespace tenure::report
