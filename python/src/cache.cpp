// `tenure.Cache`.
#include "tenure/cache.hpp"

#include "allocator.hpp"
#include "tenure/registry.hpp"

namespace tenure::python {
namespace {

struct CacheObject : AllocatorObject {
  explicit CacheObject(std::shared_ptr<Allocator> cache)
      : AllocatorObject(make_slow<Core>(std::move(cache))) {}
};

Cache& cache_in(const Core& core) {
  return static_cast<Cache&>(*core.allocator);
}

void construct_cache(CacheObject* self, const SourceArgument& source,
                     const SourceArgument& host_source, const SizeArgument& limit,
                     std::size_t per_size) {
  const CacheOptions options{.limit = to_optional_size(limit), .per_size = per_size};
  new (self)
      CacheObject(host_source.is_none()
                      ? std::make_shared<Cache>(to_source(source), options)
                      : std::make_shared<Cache>(
                            CacheSources{to_source(host_source), to_source(source)}, options));
  self->core()->lenders = lenders_of_source(source);
  self->core()->lenders.merge(lenders_of_source(host_source));
}

BufferObject acquire_buffer(const CacheObject& self, const SizeArgument& size, bool zeroed,
                            bool host_accessible, bool bypass, const StreamArgument& stream) {
  const std::shared_ptr<Core> core = self.core();
  const std::size_t bytes = to_size(size);
  const OwnedStream given = to_stream(stream);
  Cache& cache = cache_in(*core);
  CacheBuffer buffer = unlocked([&] {
    return cache.acquire(bytes, {zeroed, host_accessible, bypass}, given.stream);
  });
  const Region region{cache.source(host_accessible).place(), buffer.address(), bytes};
  return BufferObject(core->adopt(buffer.release(), region, given));
}

std::size_t count_cached(const CacheObject& self, const SizeArgument& size, bool host_accessible) {
  return cache_in(*self.core()).cached_buffers(to_size(size), host_accessible);
}

CacheObject shared_cache(const std::string& device) {
  return CacheObject(unlocked([&] { return cache_for(device); }));
}

}  // namespace

// A recorded cache keeps the common interface, since `acquire` would pass its recorder by.
nb::object wrap_cache(const std::shared_ptr<Allocator>& allocator) {
  return dynamic_cast<Cache*>(allocator.get()) != nullptr ? nb::cast(CacheObject(allocator))
                                                          : nb::object();
}

void bind_cache(nb::module_& module) {
  nb::class_<CacheObject, AllocatorObject>(module, "Cache",
                                           "Keeps freed buffers for requests of the same size.")
      .def("__init__", construct_cache, "source"_a = "host", nb::kw_only(),
           "host_source"_a = nb::none(), "limit"_a = nb::none(),
           "per_size"_a = CacheOptions().per_size,
           "A `host_source` serves the host-accessible requests. `limit` is on cached bytes.")
      .def("acquire", acquire_buffer, "size"_a, nb::kw_only(), "zeroed"_a = false,
           "host_accessible"_a = true, "bypass"_a = false, "stream"_a = 0,
           "As `allocate`, with the cache's own options.")
      .def("cached_buffers", count_cached, "size"_a, nb::kw_only(), "host_accessible"_a = true);
  module.def("cache_for", shared_cache, "device"_a,
             "The process's own cache for the spec of a source, which is never destroyed.");
}

}  // namespace tenure::python
