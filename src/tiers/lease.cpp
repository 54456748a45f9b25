#include "tenure/tiers/lease.hpp"

#include <ostream>

#include "tenure/error.hpp"
#include "tiers/block_copy.hpp"
#include "tiers/store.hpp"

namespace tenure {

SlotHold& SlotHold::operator=(SlotHold&& other) noexcept {
  if (this != &other) {
    release();
    StoreAccess::adopt(*this, std::move(other.lender_), other.slot_, other.stream_);
  }
  return *this;
}

void SlotHold::release() noexcept {
  if (lender_) {
    lender_->release({&slot_, 1}, stream_);
    lender_.reset();
  }
}

const Layout& SlotHold::layout() const {
  if (!lender_) {
    throw Error(ErrorCode::invalid_argument, "the lease or draft is empty");
  }
  return lender_->layout();
}

void Lease::copy_to(const View& to) const {
  copy_block(to, {layout(), slot()}, stream());
}

void Draft::copy_from(const View& from) const {
  copy_block({layout(), slot()}, from, stream());
}

std::ostream& operator<<(std::ostream& out, const SlotHold& hold) {
  return hold ? out << "slot " << hold.slot() << " of " << hold.layout() : out << "no slot";
}

}  // namespace tenure
