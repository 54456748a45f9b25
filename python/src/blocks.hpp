// The parts of the block store's binding.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "memory.hpp"
#include "tenure/tiers.hpp"

namespace tenure::python {

// From an integer of up to 128 bits, a negative one of 64, up to 64 bytes, or their digits.
Key to_key(nb::handle key);
std::optional<Key> to_parent(nb::handle key);  // None is no parent
std::vector<Key> to_keys(nb::handle keys);
nb::int_ to_integer(Key key);

struct TensorShape {
  std::string dtype;
  std::vector<std::size_t> dimensions;
  std::size_t size = 0;  // in bytes
};

// What the tensor itself calls its type, for one that Tenure has no name for. It may be empty.
std::string own_dtype_of(nb::handle tensor);

TensorShape shape_of(nb::handle tensor, const ViewObject& borrowed);

// One of the dimensions that a layout gives a tensor, outside its parts.
struct Axis {
  const char* name;
  std::size_t length;
};

// Sets the type and shape of a part, from a tensor that has as many bytes as `order` needs. Throws
// `invalid_argument` if its shape contradicts that order, or what `block` says of a part already.
void describe_part(BlockShape& block, const TensorShape& tensor, const std::vector<Axis>& order);

// The tensors under a layout.
class LayoutTensors {
 public:
  // All of the borrowed tensor's bytes, idle, which keep it alive. Throws `read_only`.
  View add(const ViewObject& borrowed);

  // Whoever goes on working on them.
  const Lenders& lenders() const noexcept { return lenders_; }

  void require_unmoved() const;

 private:
  Lenders lenders_;
  std::vector<std::shared_ptr<const Memory>> memories_;
};

struct TierMemory {
  View bytes;
  TensorShape shape;
};

// All of a view or a contiguous tensor, which it keeps alive with its registrations.
TierMemory to_tier_memory(nb::handle tensor, LayoutTensors& tensors);

// Behind `tenure.Layout`.
struct LayoutObject : Layout {
  const Lenders& lenders() const noexcept { return tensors.lenders(); }

  LayoutTensors tensors;
};

// A hold on a slot, which lasts until its object is closed and its views and exports are gone.
template <typename Hold>
struct Held {
  explicit Held(OwnedStream given) : stream(std::move(given)) {}

  const OwnedStream stream;                                     // it outlasts the hold
  const std::shared_ptr<Term> term = std::make_shared<Term>();  // over once a draft is published
  Hold hold;
  std::optional<Loan> loan;  // of the tier's memory; it ends before the hold
};

// Behind `tenure.Lease` and `tenure.Draft`.
template <typename Hold>
class HoldObject {
 public:
  explicit HoldObject(std::shared_ptr<Held<Hold>> held) noexcept : held_(std::move(held)) {}

  // A copy, since another thread may close it.
  std::shared_ptr<Held<Hold>> held() const {
    if (closed()) {
      refuse_argument(std::is_same_v<Hold, Draft> ? "the draft is closed or published"
                                                  : "the lease is closed");
    }
    return held_;
  }

  void close() {
    if (const auto dropped = std::exchange(held_, nullptr); dropped && !dropped->term->over) {
      dropped->loan->wait_for_lenders();
    }
  }

  bool closed() const noexcept { return !held_ || held_->term->over; }

 private:
  std::shared_ptr<Held<Hold>> held_;
};

using LeaseObject = HoldObject<Lease>;
using DraftObject = HoldObject<Draft>;

// Its last reference closes it without the interpreter's lock, and Ctrl-C ends that wait.
std::shared_ptr<BlockStore> slow_to_drop(std::shared_ptr<BlockStore> store);

void flush_stores_when_python_ends();

void bind_keys(nb::module_& module);
void bind_block_layout(nb::module_& module);
void bind_holds(nb::module_& module);

}  // namespace tenure::python
