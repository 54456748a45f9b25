// Any bytes give an `Error`, or a problem whose plan is sound and reads back the same.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "plan/problems.hpp"
#include "tenure/error.hpp"

namespace tenure::test {
namespace {

void require(bool condition, const char* promise) {
  if (!condition) {
    std::fprintf(stderr, "broken: %s\n", promise);
    std::abort();
  }
}

// In memory, since every write is synced.
Lifetimes through_a_file(const PlanFile& problem, const Plan& plan) {
  const std::string path = "/dev/shm/tenure-plan-fuzzer-" + std::to_string(::getpid());
  problem.write(path, plan.buffers);
  const PlanFile again = PlanFile::read(path);
  ::unlink(path.c_str());
  return again.buffers();
}

void fuzz(std::string_view bytes) {
  std::optional<PlanFile> problem;
  try {
    problem = PlanFile::parse(bytes, "input");
  } catch (const Error&) {
    return;
  }
  PlanOptions options{.time = std::chrono::milliseconds(2), .threads = 1};
  const Plan plan = make_plan(problem->buffers(), options);
  if (plan.status == PlanStatus::impossible) {
    Lifetimes fixed = problem->buffers();
    std::erase_if(fixed, [](const Lifetime& buffer) { return !buffer.offset; });
    require(any_collide(fixed), "only fixed offsets that collide leave no plan at all");
    return;
  }
  require(!any_collide(plan.buffers), "no two buffers overlap");
  require(plan.height_bytes >= plan.lower_bound_bytes, "the lower bound holds");
  require(through_a_file(*problem, plan) == plan.buffers, "a plan reads back");

  options.capacity = plan.height_bytes;
  require(make_plan(problem->buffers(), options).status != PlanStatus::impossible,
          "what has a plan is not proved impossible");
  if (plan.status == PlanStatus::optimal && plan.height_bytes > 0) {
    options.capacity = plan.height_bytes - 1;
    require(!make_plan(problem->buffers(), options).fits(), "nothing is lower than the optimum");
  }
}

}  // namespace
}  // namespace tenure::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tenure::test::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
