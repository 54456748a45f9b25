// What shims/torch_offload.cpp and libtenure need from each other, so that PyTorch's tensors can
// move. api.hpp has the rules for these entry points, and docs/offloading.md the design.
//
// A `storage` is a c10::StorageImpl. None of these functions throws.
#pragma once

#include <cstddef>
#include <cstdint>

#include "adapters/api.hpp"

namespace tenure::adapters {

inline constexpr std::int64_t min_movable_size = 256 << 10;

struct TorchOffloadShim {
  // The start of its memory, if that came from the device's allocator and has no other owner.
  void* (*own_address)(void* storage);

  // Takes a weak reference.
  void (*adopt)(void* storage);
  void (*forget)(void* storage);

  // A strong reference. Either may take the GIL, or destroy the storage.
  bool (*try_retain)(void* storage);
  void (*release)(void* storage);

  // While it is watched, any mutable access to its pointer is noticed. Both return false unless the
  // storage still has this address to itself, and `unwatch` also if there was such an access.
  bool (*try_watch)(void* storage, void* address);
  bool (*unwatch)(void* storage, void* address);
  void (*set_address)(void* storage, void* address);

  // Every later access to its bytes raises this error.
  void (*invalidate)(void* storage, const char* reason);

  // False if code on this thread may hold a pointer that no operator has announced.
  bool (*may_switch)();

  void (*set_observing)(bool);
};

struct TorchOperand {
  void* storage = nullptr;
  int device = -1;  // -1 is the host
  std::uint32_t slot = 0;
  bool is_written = true;
  bool is_fresh = false;  // PyTorch has just filled it through its address, and is done with that
  bool is_large = true;   // a small one is a parameter, and only tells one layer from the next
};

// Where pinned operands should be. _torch_offload.py has the same values.
enum class Placement {
  in_place = 0,
  near = 1,
  for_good = 2,  // near, unless what stays takes half of the limit already: then far
};

// The operands that one operator, or one Python caller, has pinned.
class OperandPins;

}  // namespace tenure::adapters

// Call it once, before any of the others.
TENURE_ADAPTERS_API void tenure_adapters_offload_attach(
    const tenure::adapters::TorchOffloadShim* shim);

// Pins the operands of an operator. Equal signatures mean the same operator. The result is
// null if there is nothing to unpin.
TENURE_ADAPTERS_API tenure::adapters::OperandPins* tenure_adapters_offload_begin(
    std::uint64_t signature, const tenure::adapters::TorchOperand* operands, std::size_t count,
    tenure::adapters::Placement placement);

// Pins more in place, such as results. `pins` may be null, and the result replaces it.
TENURE_ADAPTERS_API tenure::adapters::OperandPins* tenure_adapters_offload_add(
    tenure::adapters::OperandPins* pins, const tenure::adapters::TorchOperand* operands,
    std::size_t count);

// With `stay`, they never move again. Any thread may call it.
TENURE_ADAPTERS_API void tenure_adapters_offload_end(tenure::adapters::OperandPins* pins,
                                                     bool stay);

// Whether this thread's native callers, from `frame` up to the Python interpreter, are all PyTorch,
// NumPy or Tenure. `frame` is an address on the stack, or null for the caller's.
TENURE_ADAPTERS_API bool tenure_adapters_offload_has_known_callers(const void* frame);
