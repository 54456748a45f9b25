// Any bytes give an `Error`, or a problem whose plan is sound and reads back the same.
#include "fuzz/target.hpp"
#include "plan/problems.hpp"
#include "tenure/error.hpp"

namespace tenure::test {
namespace {

Lifetimes through_a_file(const PlanFile& problem, const Plan& plan) {
  const std::string path = fresh_scratch_folder() + "/plan.csv";
  problem.write(path, plan.buffers);
  return PlanFile::read(path).buffers();
}

void fuzz_plan(std::string_view bytes) {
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

const FuzzTarget plan_target("plan", fuzz_plan);

}  // namespace
}  // namespace tenure::test
