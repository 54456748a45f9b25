// Where bytes live, and a range of bytes there. Both are plain values that own nothing.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>

#include "tenure/export.h"
#include "tenure/size.hpp"

namespace tenure {

// The values never change, and new kinds are added at the end.
enum class Kind : std::uint8_t {
  host = 0,
  shm = 1,
  pinned = 2,  // its index is the CUDA device that it lies near
  cuda = 3,
  unified = 4,
  file = 5,  // mapped, and read-only
  disk = 6,
  object = 7,
  remote = 8,
  null = 9,  // a size and no bytes, in place of host memory
  null_device = 10,
  sim = 11,
};

struct TENURE_API Place {
  Kind kind = Kind::host;
  int index = 0;

  // Reads what `to_string` writes, in any letter case. Throws `invalid_argument`.
  static Place parse(std::string_view text);

  bool host_accessible() const noexcept;
  bool device_accessible() const noexcept;  // by a CUDA device
  bool remote() const noexcept { return kind == Kind::object || kind == Kind::remote; }
  bool has_bytes() const noexcept {
    return kind != Kind::null && kind != Kind::null_device && kind != Kind::sim;
  }
  bool read_only() const noexcept { return kind == Kind::file; }

  // Whether a forked child gets memory of its own here, and so may go on allocating.
  bool survives_fork() const noexcept {
    return kind != Kind::shm && kind != Kind::disk && !remote() && !device_accessible();
  }

  friend auto operator<=>(const Place&, const Place&) = default;
};

// Where neither the host nor a device can reach the bytes, the address is one that Tenure made up,
// unique in the process. So a region of a disk is as good to `copy` as one of memory.
struct TENURE_API Region {
  Place place;
  Address address = 0;
  std::size_t size = 0;

  // For a kernel, or whatever else can address the place. Nothing is checked.
  void* pointer() const noexcept { return reinterpret_cast<void*>(address); }

  // Throws `not_accessible` unless the host can address the place.
  void* host_pointer() const;

  // Throws `out_of_bounds` unless the part lies inside this region.
  Region subregion(std::size_t offset, std::size_t length) const;

  friend bool operator==(const Region&, const Region&) = default;
};

TENURE_API std::string to_string(Place place);
TENURE_API std::string to_string(const Region& region);
TENURE_API std::ostream& operator<<(std::ostream& out, Place place);
TENURE_API std::ostream& operator<<(std::ostream& out, const Region& region);

}  // namespace tenure

template <>
struct std::hash<tenure::Place> {
  std::size_t operator()(tenure::Place place) const noexcept {
    return static_cast<std::size_t>(place.index) << 8 | static_cast<std::size_t>(place.kind);
  }
};
