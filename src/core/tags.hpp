// Lets a hot path skip the look-up of its thread's tag.
#pragma once

#include <atomic>
#include <cstdint>

#include "tenure/tag.hpp"

namespace tenure {

namespace detail {
inline std::atomic<std::uint32_t> tagged_threads{0};
}

inline bool any_thread_has_tag() noexcept {
  return detail::tagged_threads.load(std::memory_order_relaxed) != 0;
}

inline bool has_tag() noexcept {
  return any_thread_has_tag() && !current_tag().empty();
}

}  // namespace tenure
