#include "tiers/layout_map.hpp"

#include <optional>
#include <queue>
#include <tuple>

#include "base/text.hpp"
#include "tenure/error.hpp"

namespace tenure {
namespace {

// Whether all have one stride, and each has a part of that period to itself. Then they are apart,
// however many blocks there are. The first has the lowest address.
bool interleave_evenly(std::span<const BlockRun> runs) {
  const std::size_t period = runs.front().stride;
  std::vector<std::pair<std::size_t, std::size_t>> parts;
  for (const BlockRun& run : runs) {
    if (run.stride != period || run.size > period) {
      return false;
    }
    parts.emplace_back((run.address - runs.front().address) % period, run.size);
  }
  std::ranges::sort(parts);
  std::size_t end = 0;
  for (const auto& [start, size] : parts) {
    if (start < end) {
      return false;
    }
    end = start + size;
  }
  return end <= period;
}

// Walks every piece in the order of addresses, up to the first that overlaps the one before it.
std::optional<Address> first_shared_byte(std::span<const BlockRun> runs, std::size_t blocks) {
  using Piece = std::tuple<Address, std::size_t, const BlockRun*>;  // with its block and its run
  std::priority_queue<Piece, std::vector<Piece>, std::greater<>> next;
  for (const BlockRun& run : runs) {
    next.emplace(run.address, 0, &run);
  }
  for (Address end = 0; !next.empty();) {
    const auto [address, block, run] = next.top();
    next.pop();
    if (address < end) {
      return address;
    }
    end = address + run->size;
    if (block + 1 < blocks) {
      next.emplace(address + run->stride, block + 1, run);
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<CopyRun> copy_runs(std::span<const BlockRun> to, std::span<const BlockRun> from,
                               std::size_t begin, std::size_t end) {
  std::vector<CopyRun> runs;
  for (std::size_t offset = begin; offset < end; offset += runs.back().size) {
    const BlockRun& target = *run_at(to, offset);
    const BlockRun& source = *run_at(from, offset);
    runs.push_back(
        {.to = target.address + (offset - target.offset),
         .to_stride = target.stride,
         .from = source.address + (offset - source.offset),
         .from_stride = source.stride,
         .size =
             std::min({target.offset + target.size, source.offset + source.size, end}) - offset});
  }
  return runs;
}

void refuse_layout(const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, "bad layout: " + reason);
}

void BlockMap::require_apart(std::size_t blocks, Place place) const {
  std::vector<BlockRun> sorted = runs_;
  std::ranges::sort(sorted, {}, &BlockRun::address);
  for (auto first = sorted.begin(); first != sorted.end();) {
    // Only runs whose ranges of addresses meet can share a byte.
    auto last = first;
    for (Address end = first->address + 1; last != sorted.end() && last->address < end; ++last) {
      end = std::max(end, last->address + (blocks - 1) * last->stride + last->size);
    }
    const std::span<const BlockRun> group(first, last);
    if (!interleave_evenly(group)) {
      if (const std::optional<Address> shared = first_shared_byte(group, blocks)) {
        refuse_layout("two blocks or two layers share memory, at " + to_hex(*shared) + " on " +
                      to_string(place));
      }
    }
    first = last;
  }
}

}  // namespace tenure
