// Keeps a pool's pressure callback out from under the lock of an allocator that stands on the pool.
//
// That allocator asks its source inside `collect`. A pool below then refuses, and leaves its call
// here. If the request fails for good, the allocator unlocks, makes the calls with `relieve`, and
// tries again. So a callback may use every allocator in the stack. Each object serves one request.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "base/undo.hpp"

namespace tenure {

class Pressure {
 public:
  // A callback that goes on asking for another try, and frees nothing, is given up on.
  static constexpr int most_fruitless = 8;

  struct Call {
    const void* pool = nullptr;
    std::shared_ptr<const std::function<bool(std::size_t)>> callback;
    std::size_t size = 0;
    std::size_t in_use = 0;  // of that pool: less at its next refusal means that the call helped
  };

  // Whether this thread is in that pool's callback.
  static bool is_relieving(const void* pool) noexcept;

  // Makes the call now, and returns its answer. If it has to be put off, the answer is false.
  static bool call(const Call& call);

  template <typename Ask>
  auto collect(Ask ask) {
    const Undo restore([outer = collect_in(this)] { collect_in(outer); });
    return ask();
  }

  bool pending() const noexcept { return !calls_.empty(); }

  // True if the request is worth another try. `live` is the bytes in the caller's own blocks.
  bool relieve(std::size_t live = 0);

 private:
  static Pressure* collect_in(Pressure* collector) noexcept;

  std::vector<Call> calls_;  // the lowest pool first
  std::size_t in_use_ = 0;
  int fruitless_ = 0;
};

}  // namespace tenure
