// `tenure.Pool`.
#include "tenure/pool.hpp"

#include "allocator.hpp"
#include "tenure/spec.hpp"

namespace tenure::python {
namespace {

struct PoolObject : AllocatorObject {
  explicit PoolObject(std::shared_ptr<Allocator> pool)
      : AllocatorObject(make_slow<Core>(std::move(pool))) {}
};

void construct_pool(PoolObject* self, const SourceArgument& source, const SizeArgument& limit,
                    const PathArgument& path) {
  Spec spec{.name = "pool"};
  if (!limit.is_none()) {
    spec.set("limit", std::to_string(to_size(limit)));
  }
  if (!path.is_none()) {
    spec.set("record", to_path(path));
  }
  const std::shared_ptr<Source> chosen = to_source(source);
  new (self) PoolObject(unlocked([&] { return open_allocator(spec, chosen); }));
}

}  // namespace

nb::object wrap_pool(const std::shared_ptr<Allocator>& allocator) {
  return dynamic_cast<Pool*>(&allocator->policy()) != nullptr ? nb::cast(PoolObject(allocator))
                                                              : nb::object();
}

void bind_pool(nb::module_& module) {
  nb::class_<PoolObject, AllocatorObject>(module, "Pool",
                                          "The general allocator: any sizes, in any order.")
      .def("__init__", construct_pool, "source"_a = "host", nb::kw_only(), "limit"_a = nb::none(),
           "record"_a = nb::none());
}

}  // namespace tenure::python
