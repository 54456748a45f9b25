// A small training step, and its plan.
#pragma once

#include <functional>

#include "plan/problems.hpp"
#include "tenure/buffer.hpp"
#include "tenure/spec.hpp"

namespace tenure::test {

inline std::uint64_t stat_of(const Allocator& allocator, std::string_view name) {
  const std::vector<NamedStat> stats = allocator.named_stats();
  return std::find_if(stats.begin(), stats.end(), [&](auto it) { return it.name == name; })->value;
}

// Layers that keep their outputs for a backward pass. `detour` runs before each forward layer.
inline void train_step(
    Allocator& allocator, std::size_t batch, const std::function<void(int)>& detour = [](int) {}) {
  std::vector<Buffer> outputs;
  for (int layer = 0; layer < 12; ++layer) {
    detour(layer);
    const Buffer scores(allocator, batch * batch * 40);
    const Buffer scratch(allocator, batch * 3000);
    outputs.emplace_back(allocator, batch * 1000 + layer % 3);
  }
  for (; !outputs.empty(); outputs.pop_back()) {
    const Buffer gradient(allocator, batch * 2000);
  }
}

inline constexpr std::uint64_t requests_per_step = 48;

inline Plan plan_of(const std::function<void(Allocator&)>& program) {
  const std::shared_ptr<PlanRecorder> recorder = plan_recorder();
  program(*recorder);
  return make_plan(recorder->buffers(), {.time = no_hurry, .threads = 1});
}

inline const Lifetimes& training_plan() {
  static const Plan plan = plan_of([](Allocator& allocator) { train_step(allocator, 64); });
  return plan.buffers;
}

inline std::shared_ptr<Allocator> planned_training(const char* source = "host") {
  return planned_allocator(open_source(source), training_plan());
}

}  // namespace tenure::test
