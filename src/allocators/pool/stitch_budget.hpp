// Decides whether a new view is worth its driver calls.
//
// A view pays for itself only if the same request comes back, and a pool cannot know that in
// advance. So it spends from an allowance that grows with its pages, and stops early on the two
// signs of work that never repeats: sizes that creep upwards, as a growing KV cache's do, and a
// long run of sizes of which none comes back. Neither sign is final. A size that comes back is
// served again at once, and growing or trimming renews the allowance.
//
// Not thread-safe. It hears only of requests that no hole and no kept view could serve.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tenure::pool {

class StitchBudget {
 public:
  // Driver calls on views, for each page of the pool. Recorded workloads need up to 12.
  static constexpr std::uint64_t calls_per_page = 24;
  static constexpr std::uint64_t calls_per_page_if_creeping = 2;

  // Sizes creep once this many in a row were each within 1/32 above a recent one.
  static constexpr std::uint32_t creep_steps = 3;

  // How many new sizes are served before any must come back, and how many each return buys.
  static constexpr std::uint32_t new_sizes = 160;
  static constexpr std::uint32_t new_sizes_per_return = 2;

  // Notes the request, and says whether a view of `view_pages` may be made for it.
  bool allows(std::size_t size, std::size_t view_pages, std::size_t pool_pages) noexcept;

  void charge(std::size_t view_pages) noexcept { spent_ += cost(view_pages); }

 private:
  struct Seen {
    std::size_t size = 0;
    std::uint32_t creep = 0;
  };

  // One mapping for each page, a reservation and a grant.
  static constexpr std::uint64_t cost(std::size_t view_pages) noexcept { return view_pages + 2; }

  std::uint32_t creep_of(std::size_t new_size) const noexcept;

  std::array<Seen, 32> recent_{};  // the latest first
  std::uint32_t unproven_ = 0;
  std::uint64_t spent_ = 0;
};

}  // namespace tenure::pool
