// Behind `tenure.BlockStore`: one block size of a store. All sizes are closed together, by a call
// or when the last object goes. Everything here needs the interpreter's lock.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "blocks.hpp"

namespace tenure::python {

// A tier on borrowed memory.
struct LentTier {
  std::size_t number = 0;
  Region first_piece;
  Lenders lenders;
};

class StoreObject {
 public:
  explicit StoreObject(std::shared_ptr<BlockStore> store, std::vector<LentTier> lent = {});

  StoreObject with_block_size(std::size_t block_size) const;

  // A copy, since another thread may close it. Throws `invalid_argument` once it is closed.
  std::shared_ptr<BlockStore> state() const;
  bool closed() const noexcept { return shared_->by_size.empty(); }

  // An error must not take the place of an exception that is on its way out of a `with` block.
  void close_and_raise(bool raises);

  template <typename Use>
  auto with_store(Use use) const {
    const std::shared_ptr<BlockStore> held = state();
    return unlocked([&] { return use(*held); });
  }

  // The one that was given, or else that of the tier's tensors.
  OwnedStream stream_for(nb::handle given, std::optional<std::size_t> tier) const;

  // Makes the slot that it has just got ready for the owners of the tier's tensors too.
  template <typename Hold>
  void begin_loan(Held<Hold>& held, bool stream_chosen) const {
    const Region first = held.hold.layout().piece(0, 0);
    held.loan.emplace(lenders_of_tier_at(first), first.place, held.stream.stream, stream_chosen);
    held.loan->hand_to_lenders();
  }

 private:
  struct Shared {
    std::map<std::size_t, std::shared_ptr<BlockStore>> by_size;
    std::vector<LentTier> lent_tiers;
    std::weak_ptr<BlockStore> closing;  // a second `close` waits for the first
  };

  Lenders lenders_of_tier_at(const Region& first_piece) const;

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::size_t block_size_;
};

void bind_block_transfers(nb::module_& module, nb::class_<StoreObject>& store);
void bind_block_events(nb::module_& module, nb::class_<StoreObject>& store);

}  // namespace tenure::python
