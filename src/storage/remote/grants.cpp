#include "storage/remote/grants.hpp"

#include <random>

#include "base/arithmetic.hpp"

namespace tenure::remote {

struct Grants::Grant {
  std::uint64_t generation = 0;
  Region region;
  Address address = 0;
  std::shared_ptr<Grant> whole;  // null unless it is a part
  std::size_t pins = 0;          // those of its parts too
  bool revoked = false;
};

std::uint64_t random_identity() {
  std::random_device device;
  return (std::uint64_t{device()} << 30 ^ device()) + 1;
}

Grants::Pin::Pin(Grants& grants, std::uint64_t generation, Address address, std::size_t size,
                 Direction direction)
    : grants_(grants) {
  const std::lock_guard guard(grants.mutex_);
  const auto found = grants.grants_.find(generation);
  if (found == grants.grants_.end() || (found->second->whole && found->second->whole->revoked)) {
    throw Error(ErrorCode::not_registered,
                "it has no memory of generation " + to_hex(generation) +
                    ": the descriptor is stale, or is not one of its own");
  }
  grant_ = found->second;
  const std::uint64_t offset = address - grant_->address;
  if (!within(offset, size, grant_->region.size)) {
    throw Error(ErrorCode::out_of_bounds,
                std::to_string(size) + " bytes at " + to_hex(address) + " lie outside the " +
                    std::to_string(grant_->region.size) + " bytes at " + to_hex(grant_->address) +
                    " that the descriptor was made for");
  }
  region_ = grant_->region.subregion(offset, size);
  if (direction == Direction::write && region_.place.read_only()) {
    throw Error(ErrorCode::read_only, to_string(region_) + " are read-only");
  }
  for (Grant* grant = grant_.get(); grant != nullptr; grant = grant->whole.get()) {
    ++grant->pins;
  }
}

Grants::Pin::~Pin() {
  const std::lock_guard guard(grants_.mutex_);
  for (Grant* grant = grant_.get(); grant != nullptr; grant = grant->whole.get()) {
    if (--grant->pins == 0 && grant->revoked) {
      grants_.unpinned_.notify_all();
    }
  }
}

std::uint64_t Grants::Pin::whole_generation() const noexcept {
  return (grant_->whole ? grant_->whole : grant_)->generation;
}

bool Grants::Pin::holds(std::uint64_t generation) const noexcept {
  return grant_->generation == generation || whole_generation() == generation;
}

std::uint64_t Grants::add(const Region& region, Address address) {
  const std::lock_guard guard(mutex_);
  return insert(region, address, nullptr);
}

std::uint64_t Grants::add_part(std::uint64_t whole, const Region& part) {
  const std::lock_guard guard(mutex_);
  const auto found = grants_.find(whole);
  if (found == grants_.end()) {
    throw Error(ErrorCode::not_registered, to_string(part) + " are no longer registered");
  }
  const Grant& all = *found->second;
  return insert(part, all.address + (part.address - all.region.address), found->second);
}

std::uint64_t Grants::insert(const Region& region, Address address, std::shared_ptr<Grant> whole) {
  grants_.emplace(next_, std::make_shared<Grant>(Grant{next_, region, address, std::move(whole)}));
  return next_++;
}

bool Grants::revoke(std::uint64_t generation, std::chrono::milliseconds patience) noexcept {
  std::unique_lock guard(mutex_);
  const auto node = grants_.extract(generation);
  if (node.empty()) {
    return true;
  }
  Grant& grant = *node.mapped();
  grant.revoked = true;
  return unpinned_.wait_for(guard, patience, [&] { return grant.pins == 0; });
}

}  // namespace tenure::remote
