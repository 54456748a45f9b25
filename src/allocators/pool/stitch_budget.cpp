#include "allocators/pool/stitch_budget.hpp"

#include <algorithm>
#include <span>

namespace tenure::pool {

bool StitchBudget::allows(std::size_t size, std::size_t view_pages,
                          std::size_t pool_pages) noexcept {
  auto entry =
      std::find_if(recent_.begin(), recent_.end(), [&](Seen seen) { return seen.size == size; });
  bool trusted = true;
  if (entry != recent_.end()) {
    unproven_ -= std::min(unproven_, new_sizes_per_return);
  } else {
    trusted = unproven_ < new_sizes;
    unproven_ += trusted ? 1 : 0;
    *--entry = {size, creep_of(size)};
  }
  std::rotate(recent_.begin(), entry, entry + 1);

  const bool creeping = recent_.front().creep >= creep_steps;
  const std::uint64_t rate = creeping ? calls_per_page_if_creeping : calls_per_page;
  return trusted && spent_ + cost(view_pages) <= rate * pool_pages;
}

// Only the latest few count: among many random sizes, some are always close by chance.
std::uint32_t StitchBudget::creep_of(std::size_t new_size) const noexcept {
  std::uint32_t creep = 0;
  for (const Seen seen : std::span(recent_).first(8)) {
    if (seen.size < new_size && new_size - seen.size <= seen.size / 32) {
      creep = std::max(creep, std::min(seen.creep + 1, creep_steps));
    }
  }
  return creep;
}

}  // namespace tenure::pool
