// `tenure.Arena`.
#include "tenure/arena.hpp"

#include "allocator.hpp"

namespace tenure::python {
namespace {

class ArenaCore final : public Core {
 public:
  explicit ArenaCore(const Arena& owned) : Core(owned.allocator()), arena(owned) {}

  std::shared_ptr<BufferMemory> take(std::size_t size, const OwnedStream& stream,
                                     OnNoRoom on_no_room) override {
    if (size == 0) {
      refuse_argument("an arena cannot allocate 0 bytes");
    }
    return Core::take(size, stream, on_no_room);
  }

  const Arena arena;

 private:
  // As a part of the storage, a buffer has descriptors, which end with it.
  View bytes_at(const Region& region) const override {
    const Storage& all = arena.storage();
    return Storage(all.view(region.address - all.address(), region.size), nullptr);
  }
};

struct ArenaObject : AllocatorObject {
  using AllocatorObject::AllocatorObject;

  Arena arena() const { return core<ArenaCore>()->arena; }
};

std::size_t offset_in_arena(const ArenaObject& self, const ViewObject& view) {
  const Region all = self.arena().storage().region();
  const Region part = view.bytes().region();
  const std::size_t offset = part.address - all.address;
  if (part.place != all.place || offset > all.size || part.size > all.size - offset) {
    throw Error(ErrorCode::not_found, to_string(part) + " do not lie in the arena");
  }
  return offset;
}

}  // namespace

void bind_arena(nb::module_& module) {
  using Self = const ArenaObject&;
  nb::class_<ArenaObject, AllocatorObject>(module, "Arena", "Runs of pages from one fixed storage.")
      .def(
          "__init__",
          [](ArenaObject* self, const ViewObject& storage, const SizeArgument& page_size) {
            const Arena arena(lend(storage), {.page_size = to_size(page_size)});
            new (self) ArenaObject(make_slow<ArenaCore>(arena));
            self->core()->lenders = lenders_of(storage);
          },
          "storage"_a, nb::kw_only(), "page_size"_a = ArenaOptions().page_size,
          "Its buffers have descriptors if the storage is registered.")
      .def("offset_of", offset_in_arena, "view"_a, "From the start of the storage.")
      .def_prop_ro("page_size", [](Self self) { return self.arena().page_size(); })
      .def_prop_ro("pages", [](Self self) { return self.arena().pages(); })
      .def_prop_ro("free_pages", [](Self self) { return self.arena().free_pages(); })
      .def_prop_ro(
          "largest_free_run", [](Self self) { return self.arena().largest_free_run(); },
          "In bytes.");
}

}  // namespace tenure::python
