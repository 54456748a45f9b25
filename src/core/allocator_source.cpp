#include <utility>

#include "core/charge.hpp"
#include "core/device.hpp"
#include "tenure/allocator.hpp"
#include "tenure/interrupt.hpp"
#include "tenure/source.hpp"

namespace tenure {
namespace {

struct LentBlock {
  LentBlock(std::shared_ptr<Allocator> owner, std::shared_ptr<Meter> meter)
      : allocator(std::move(owner)), charge(std::move(meter)) {}

  ~LentBlock() {
    if (block) {
      wait_out(allocator->place());
      allocator->free(block);
    }
  }

  std::shared_ptr<Allocator> allocator;
  Charge charge;
  std::shared_ptr<void> kept;
  Block block;
};

class AllocatorSource final : public Source {
 public:
  AllocatorSource(std::shared_ptr<Allocator> allocator,
                  std::function<std::shared_ptr<void>()> on_lend)
      : Source({.place = allocator->place(), .may_make_room = true}, allocator->capacity()),
        allocator_(std::move(allocator)),
        on_lend_(std::move(on_lend)) {}

  std::string name() const override { return allocator_->name(); }
  std::uint64_t driver_calls() const override { return allocator_->stats().driver_calls; }
  std::size_t largest_request() const noexcept override { return allocator_->largest_request(); }

  void flush() override {
    const InterruptScope none;
    allocator_->trim();
  }

  std::optional<Storage> try_allocate(std::size_t size) override {
    const InterruptScope none;  // the allocator above may hold its lock
    auto lent = std::make_shared<LentBlock>(allocator_, shared_meter());
    if (size != 0) {
      lent->kept = on_lend_ ? on_lend_() : nullptr;
      lent->block = allocator_->try_allocate(size);
      shared_meter()->raise_capacity(allocator_->capacity());
      if (!lent->block || !lent->charge.try_add(size)) {
        return std::nullopt;
      }
      synchronize(place(), {});
    }
    return Storage(Region{place(), lent->block.address, size}, lent);
  }

 private:
  std::shared_ptr<Allocator> allocator_;
  std::function<std::shared_ptr<void>()> on_lend_;
};

}  // namespace

std::shared_ptr<Source> allocator_source(std::shared_ptr<Allocator> allocator,
                                         std::function<std::shared_ptr<void>()> on_lend) {
  if (!allocator) {
    throw Error(ErrorCode::invalid_argument, "a source cannot stand on no allocator");
  }
  return std::make_shared<AllocatorSource>(std::move(allocator), std::move(on_lend));
}

}  // namespace tenure
