// The persistent pool's objects, which its failure marks and late handles work on too.
#pragma once

#include <memory>

#include "allocator.hpp"
#include "tenure/persistent.hpp"

namespace tenure::python {

class PersistentCore final : public Core {
 public:
  explicit PersistentCore(const PersistentPool& owned) : Core(owned.allocator()), pool(owned) {}

  std::shared_ptr<BufferMemory> take(std::size_t size, const OwnedStream& stream,
                                     OnNoRoom on_no_room) override;

  // Null for an empty handle.
  std::shared_ptr<BufferMemory> wrap(SliceHandle slice, const OwnedStream& stream);

  PersistentPool pool;

  // A slice has many handles and is freed on all their streams, so the pool keeps those.
  StreamOwners slice_streams;
};

// Behind `tenure.PersistentPool`.
struct PersistentObject : AllocatorObject {
  using AllocatorObject::AllocatorObject;

  std::shared_ptr<PersistentCore> persistent() const { return core<PersistentCore>(); }
};

// Throws `invalid_argument` for a view of anything else.
SliceHandle slice_of(const ViewObject& view);

}  // namespace tenure::python
