// An owned region. Each kind of memory has a `Source` that makes these.
//
// Safe to share between threads. It may outlive its source.
#pragma once

#include <iosfwd>
#include <memory>
#include <utility>

#include "tenure/place.hpp"

namespace tenure {

class TENURE_API Storage {
 public:
  Storage() = default;

  // Dropping `owner` gives the memory back.
  Storage(Region region, std::shared_ptr<void> owner) noexcept
      : region_(region), owner_(std::move(owner)) {}

  Storage(Storage&& other) noexcept
      : region_(std::exchange(other.region_, {})), owner_(std::move(other.owner_)) {}

  Storage& operator=(Storage&& other) noexcept {
    region_ = std::exchange(other.region_, {});
    owner_ = std::exchange(other.owner_, {});
    return *this;
  }

  const Region& region() const noexcept { return region_; }
  Place place() const noexcept { return region_.place; }
  Address address() const noexcept { return region_.address; }
  std::size_t size() const noexcept { return region_.size; }
  void* host_pointer() const { return region_.host_pointer(); }

 private:
  Region region_;
  std::shared_ptr<void> owner_;
};

TENURE_API std::ostream& operator<<(std::ostream& out, const Storage& storage);

}  // namespace tenure
