// Record a step without memory, plan it, and serve it from one arena at any smaller batch size.
#include <iostream>
#include <vector>

#include <tenure/buffer.hpp>
#include <tenure/host.hpp>
#include <tenure/plan.hpp>

namespace {

using tenure::KiB;

void run_step(tenure::Allocator& allocator, std::size_t batch) {
  std::vector<tenure::Buffer> activations;
  for (int layer = 0; layer < 12; ++layer) {
    const tenure::Buffer scores(allocator, batch * 96 * KiB);
    activations.emplace_back(allocator, batch * 24 * KiB);
  }
  for (; !activations.empty(); activations.pop_back()) {
    const tenure::Buffer gradient(allocator, batch * 48 * KiB);
  }
}

}  // namespace

int main() {
  const auto recorder = tenure::plan_recorder();
  run_step(*recorder, 32);
  const tenure::Plan plan = tenure::make_plan(recorder->buffers());
  std::cout << plan << '\n';

  const auto allocator = tenure::planned_allocator(tenure::host_source(), plan.buffers);
  for (const std::size_t batch : {32, 7, 20}) {
    run_step(*allocator, batch);
  }
  std::cout << *allocator << '\n';
  return allocator->stats().peak_reserved_bytes == plan.height_bytes ? 0 : 1;
}
