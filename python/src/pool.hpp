// The pool's Python object, which graph memories and growing buffers are made from too.
#pragma once

#include <memory>
#include <utility>

#include "allocator.hpp"
#include "tenure/pool.hpp"

namespace tenure::python {

// Behind `tenure.Pool`.
struct PoolObject : AllocatorObject {
  explicit PoolObject(std::shared_ptr<Allocator> pool);

  // It keeps the core alive.
  std::shared_ptr<Pool> pool() const {
    const std::shared_ptr<Core> held = core();
    return {held, &static_cast<Pool&>(held->allocator->policy())};
  }

  // Owned here, where the garbage collector sees it, since it usually leads back to the pool.
  Kept pressure_callback;
};

}  // namespace tenure::python
