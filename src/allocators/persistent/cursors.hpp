// Makes cursors, and remembers how far each stream has waited for each other one.
//
// Streams are known by the driver's numbers, which are never used twice, so a new stream inherits
// nothing from an old one with the same handle. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "core/device.hpp"
#include "tenure/persistent/late_handle.hpp"

namespace tenure::persistent {

class Cursors {
 public:
  Cursors(Place place, std::uint64_t pool)
      : place_(place), device_(device_of(place)), pool_(pool) {}

  Cursor record(Stream stream);
  bool made(const Cursor& cursor) const noexcept { return cursor.pool_ == pool_; }

  // Later work on the stream comes after the cursor.
  void wait(const Cursor& cursor, Stream stream);
  std::uint64_t waits() const noexcept { return waits_; }

  // The host has waited for every device, so all cursors so far have passed.
  void note_idle() noexcept;

 private:
  std::optional<std::uint64_t> identify(Stream stream) const;

  Place place_;
  Device* device_;
  std::uint64_t pool_;
  std::uint64_t position_ = 0;
  std::uint64_t passed_ = 0;
  std::uint64_t waits_ = 0;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint64_t> waited_;  // by waiter and source
};

}  // namespace tenure::persistent
