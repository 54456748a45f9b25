// The parts of the block store's binding.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "memory.hpp"
#include "tenure/tiers.hpp"

namespace tenure::python {

// From an integer of up to 128 bits, a negative one of 64, or up to 16 bytes.
Key to_key(nb::handle key);
std::optional<Key> to_parent(nb::handle key);  // None is no parent
std::vector<Key> to_keys(nb::handle keys);

// All of a view or a contiguous tensor, idle, which it keeps alive. Throws `read_only`.
View to_tier_memory(nb::handle tensor);

// A hold on a slot, which lasts until its object is closed and its views and exports are gone.
template <typename Hold>
struct Held {
  explicit Held(OwnedStream given) : stream(std::move(given)) {}

  const OwnedStream stream;                                     // it outlasts the hold
  const std::shared_ptr<Term> term = std::make_shared<Term>();  // over once a draft is published
  Hold hold;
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

  void close() noexcept { const auto dropped = std::exchange(held_, nullptr); }
  bool closed() const noexcept { return !held_ || held_->term->over; }

 private:
  std::shared_ptr<Held<Hold>> held_;
};

using LeaseObject = HoldObject<Lease>;
using DraftObject = HoldObject<Draft>;

void bind_namespace(nb::module_& module);
void bind_block_layout(nb::module_& module);
void bind_holds(nb::module_& module);

}  // namespace tenure::python
