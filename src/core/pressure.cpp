#include "core/pressure.hpp"

#include <algorithm>

namespace tenure {
namespace {

struct RunningCallback {
  const void* pool;
  const RunningCallback* outer;
};

thread_local const RunningCallback* running_callback = nullptr;
thread_local Pressure* pressure_collector = nullptr;

}  // namespace

bool Pressure::is_relieving(const void* pool) noexcept {
  const RunningCallback* running = running_callback;
  while (running != nullptr && running->pool != pool) {
    running = running->outer;
  }
  return running != nullptr;
}

bool Pressure::call(const Call& call) {
  if (pressure_collector != nullptr) {
    std::vector<Call>& calls = pressure_collector->calls_;
    const auto earlier = std::find_if(calls.begin(), calls.end(),
                                      [&](const Call& other) { return other.pool == call.pool; });
    (earlier != calls.end() ? *earlier : calls.emplace_back()) = call;
    return false;
  }
  const RunningCallback running{call.pool, running_callback};
  running_callback = &running;
  const Undo on_return([&] { running_callback = running.outer; });
  return (*call.callback)(call.size);
}

bool Pressure::relieve(std::size_t live) {
  const std::vector<Call> calls = std::exchange(calls_, {});
  std::size_t in_use = live;
  for (const Call& put_off : calls) {
    in_use += put_off.in_use;
  }
  fruitless_ += in_use < std::exchange(in_use_, in_use) ? 0 : 1;
  return fruitless_ <= most_fruitless && std::any_of(calls.begin(), calls.end(), call);
}

Pressure* Pressure::collect_in(Pressure* collector) noexcept {
  return std::exchange(pressure_collector, collector);
}

}  // namespace tenure
