// `tenure.make_plan` and what goes with it.
#include "tenure/plan.hpp"

#include "allocator.hpp"

namespace tenure::python {
namespace {

using Lifetimes = std::vector<Lifetime>;
using OnPlanProgress = nb::typed<nb::callable, bool(std::size_t, std::size_t)>;

struct PlanRecorderObject : AllocatorObject {
  using AllocatorObject::AllocatorObject;
};

void construct_lifetime(Lifetime* self, std::int64_t lower, std::int64_t upper,
                        const SizeArgument& size, const SizeArgument& alignment,
                        const SizeArgument& offset) {
  new (self) Lifetime{lower, upper, to_size(size), to_size(alignment), to_optional_size(offset)};
}

Plan plan_buffers(const Lifetimes& buffers, const SizeArgument& capacity, double time,
                  unsigned threads, const std::optional<OnPlanProgress>& progress) {
  const auto report = [&](const PlanProgress& now) {
    if (!progress) {
      return true;
    }
    const Locked guard;
    return guard && !call_back(*progress, nb::make_tuple(now.height_bytes, now.lower_bound_bytes))
                         .is(nb::bool_(false));
  };
  const PlanOptions options{to_optional_size(capacity), std::chrono::duration<double>(time),
                            threads, report};
  return unlocked([&] { return make_plan(buffers, options); });
}

void construct_plan_recorder(PlanRecorderObject* self, const AllocatorObject* inner,
                             const SizeArgument& alignment) {
  std::shared_ptr<Allocator> allocator;
  if (inner != nullptr) {
    const std::shared_ptr<Core> core = inner->core();
    allocator = {core, core->allocator.get()};
  }
  new (self) PlanRecorderObject(make_slow<Core>(plan_recorder(allocator, to_size(alignment))));
}

Lifetimes recorded_buffers(const PlanRecorderObject& self) {
  return self.with_allocator(
      [](Allocator& recorder) { return static_cast<PlanRecorder&>(recorder).buffers(); });
}

AllocatorObject open_planned(const SourceArgument& source, const Lifetimes& plan) {
  const std::shared_ptr<Source> from = to_source(source);
  const auto core = make_slow<Core>(unlocked([&] { return planned_allocator(from, plan); }));
  core->lenders = lenders_of_source(source);
  return AllocatorObject(core);
}

PlanFile read_plan_file(const PathArgument& path) {
  const std::string name = to_path(path);
  return unlocked([&] { return PlanFile::read(name); });
}

void write_plan_file(const PlanFile& self, const PathArgument& path, const Lifetimes& plan) {
  const std::string name = to_path(path);
  unlocked([&] { self.write(name, plan); });
}

void bind_plan_values(nb::module_& module) {
  nb::class_<Lifetime>(module, "Lifetime", "A buffer that is in use from `lower` until `upper`.")
      .def("__init__", construct_lifetime, "lower"_a, "upper"_a, "size"_a, "alignment"_a = 1,
           "offset"_a = nb::none())
      .def_ro("lower", &Lifetime::lower)
      .def_ro("upper", &Lifetime::upper)
      .def_ro("size", &Lifetime::size)
      .def_ro("alignment", &Lifetime::alignment)
      .def_ro("offset", &Lifetime::offset)
      .def(
          "__eq__",
          [](const Lifetime& self, nb::handle other) {
            return nb::isinstance<Lifetime>(other) && self == nb::cast<const Lifetime&>(other);
          },
          "other"_a.none())
      .def("__repr__", printed<Lifetime>)
      .attr("__hash__") = nb::none();
  nb::class_<Plan>(module, "Plan", "The lowest plan that was found, and what is known of it.")
      .def_prop_ro(
          "status", [](const Plan& self) { return to_string(self.status); },
          "'optimal', 'found', 'not_found' or 'impossible'.")
      .def_prop_ro("fits", &Plan::fits)
      .def_ro("buffers", &Plan::buffers, nb::rv_policy::copy)
      .def_ro("height_bytes", &Plan::height_bytes)
      .def_ro("peak_live_bytes", &Plan::peak_live_bytes)
      .def_ro("lower_bound_bytes", &Plan::lower_bound_bytes)
      .def_ro("reason", &Plan::reason)
      .def("__repr__", printed<Plan>);
}

}  // namespace

void bind_plan(nb::module_& module) {
  bind_plan_values(module);
  nb::class_<PlanFile>(module, "PlanFile", "A problem or a plan as MiniMalloc's CSV.")
      .def(nb::init<const Lifetimes&>(), "buffers"_a)
      .def_static("read", read_plan_file, "path"_a)
      .def_prop_ro("buffers", &PlanFile::buffers, nb::rv_policy::copy)
      .def("clear_offsets", &PlanFile::clear_offsets, "Its offsets are no longer fixed.")
      .def("write", write_plan_file, "path"_a, "plan"_a,
           "Writes its columns and the offsets of `plan`, which it verifies first.");
  nb::class_<PlanRecorderObject, AllocatorObject>(
      module, "PlanRecorder", "An allocator for a dry run: it notes when buffers come and go.")
      .def("__init__", construct_plan_recorder, "inner"_a = nb::none(), nb::kw_only(),
           "alignment"_a = 256, "Without `inner`, its buffers have addresses and no bytes.")
      .def_prop_ro("buffers", recorded_buffers, nb::rv_policy::move);
  module
      .def("make_plan", plan_buffers, "buffers"_a, nb::kw_only(), "capacity"_a = nb::none(),
           "time"_a = PlanOptions().time.count(), "threads"_a = 0, "progress"_a = nb::none(),
           "`progress` gets the best height and the lower bound, and returns False to stop.")
      .def(
          "verify_plan", [](const Lifetimes& buffers) { return verify_plan(buffers); }, "buffers"_a,
          "Returns the height, or raises an error that names the buffers at fault.")
      .def("planned_allocator", open_planned, "source"_a, "plan"_a,
           "Serves a repeating step from a plan's buffers, with a pool for what departs from it.");
}

}  // namespace tenure::python
