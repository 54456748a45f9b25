// A source with no bytes that tells a test of each call, and lets the test fail it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "tenure/cache.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {

// It must outlive its storages. No address is used twice.
class WatchedSource final : public Source {
 public:
  explicit WatchedSource(std::size_t capacity = TiB, Kind kind = Kind::null)
      : Source({.place = {kind}}, capacity) {}

  std::optional<Storage> try_allocate(std::size_t size) override {
    shared_meter()->count_calls(1, {});
    auto owner = std::make_shared<Owner>(*this);
    if (!on_allocate() || !shared_meter()->try_charge(size)) {
      return std::nullopt;
    }
    owner->region = {place(), next_address_.fetch_add(size), size};
    return Storage(owner->region, owner);
  }

  std::function<bool()> on_allocate = [] { return true; };  // false refuses
  std::function<void(Address)> on_release = [](Address /*address*/) {};

 private:
  struct Owner {
    explicit Owner(WatchedSource& from) : source(from) {}

    ~Owner() {
      if (region.size != 0) {
        source.on_release(region.address);
        source.shared_meter()->refund(region.size);
      }
    }

    WatchedSource& source;
    Region region;
  };

  std::atomic<Address> next_address_{32 * TiB};  // AddressSanitizer has a shadow for these
};

// Leaves a buffer of that size in the cache, if it has room, and returns its address.
inline Address use_once(Allocator& allocator, std::size_t size, Stream stream = {}) {
  return Buffer(allocator, size, stream).address();
}

}  // namespace tenure::test
