// Host memory that an engine may touch in the place of a region: the region itself if it is plain
// host memory, and else a staging copy. So no engine ever gets a device's address.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "tenure/copy.hpp"

namespace tenure::remote {

// The kernel and network cards cannot pin managed pages.
inline bool is_plain(Place place) noexcept {
  return place.host_accessible() && place.kind != Kind::unified;
}

class Passage {
 public:
  explicit Passage(const Region& region, bool always_staged = false)
      : region_(region),
        staging_(is_plain(region.place) && !always_staged ? nullptr : new std::byte[region.size]) {}

  std::span<std::byte> bytes() const {
    return {staging_ ? staging_.get() : static_cast<std::byte*>(region_.host_pointer()),
            region_.size};
  }

  // Before its bytes are sent.
  void load() const {
    if (staging_) {
      copy(staged(), region_);
    }
  }

  // After its bytes have arrived.
  void store() const {
    if (staging_) {
      copy(region_, staged());
    }
  }

  // After bytes have arrived that may be the wrong ones.
  void wipe() const noexcept {
    if (!staging_) {
      std::fill_n(reinterpret_cast<std::byte*>(region_.address), region_.size, std::byte{0});
    }
  }

 private:
  Region staged() const { return {{}, reinterpret_cast<Address>(staging_.get()), region_.size}; }

  Region region_;
  std::unique_ptr<std::byte[]> staging_;
};

}  // namespace tenure::remote
