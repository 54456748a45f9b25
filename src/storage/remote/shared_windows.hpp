// Which registered bytes lie in a memory file, so that a process of this machine can map them.
// For the agent's thread alone.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "os/mapping.hpp"
#include "tenure/place.hpp"

namespace tenure::remote {

// A run of whole pages of a file that some process has open.
struct Window {
  std::string serialize() const;

  // Throws `invalid_argument` for anything but one whole window.
  static Window deserialize(std::string_view bytes);

  // For reading. Nothing if this process may not, or the descriptor is now another file's.
  std::optional<Mapping> try_map() const;

  std::uint64_t process = 0;
  std::uint64_t descriptor = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

class SharedWindows {
 public:
  // Fewer bytes travel faster inside a message.
  static constexpr std::size_t fewest_bytes = 8 * KiB;

  struct Entry {
    std::uint64_t id = 0;  // never used again
    std::uint64_t generation = 0;
    Address address = 0;  // of the window in this process
    Window window;
  };

  // It finds nothing in kinds other than `shm`.
  void add(std::uint64_t generation, const Region& region);
  void remove(std::uint64_t generation) noexcept;

  // Null unless one window holds them all.
  const Entry* find(std::span<const std::byte> bytes) const noexcept;
  bool has(std::uint64_t id, Address address) const noexcept;

  // It changes whenever a window goes.
  std::uint64_t removals() const noexcept { return removals_; }

 private:
  std::multimap<Address, Entry> entries_;
  std::uint64_t last_id_ = 0;
  std::uint64_t removals_ = 0;
};

}  // namespace tenure::remote
