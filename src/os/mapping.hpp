// An owned range of this process's addresses, and what can be put behind it.
//
// Offsets and sizes are multiples of the system's page size. A lack of memory, addresses or
// mappings is a return value; any other failure throws `allocation_failed`.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "os/file.hpp"
#include "tenure/size.hpp"

namespace tenure {

inline constexpr std::size_t huge_page_size = 2 * MiB;

std::size_t system_page_size() noexcept;

// The offset and the size of the system pages that lie wholly inside these bytes.
std::pair<std::size_t, std::size_t> whole_system_pages(std::size_t offset,
                                                       std::size_t size) noexcept;

class Mapping {
 public:
  // Addresses that fault when touched, and count against no commit limit.
  static std::optional<Mapping> try_reserve(std::size_t size, std::size_t alignment);

  // The same at this address, if nothing is there.
  static std::optional<Mapping> try_reserve_at(Address address, std::size_t size);

  // Takes over what `release` gave up.
  Mapping(Address address, std::size_t size) noexcept : address_(address), size_(size) {}

  // For working on addresses that another owns.
  static Mapping unowned(Address address) noexcept { return {address, 0}; }

  Mapping(Mapping&& other) noexcept
      : address_(other.address_), size_(std::exchange(other.size_, 0)) {}
  Mapping& operator=(Mapping&&) = delete;
  ~Mapping();

  Address address() const noexcept { return address_; }
  std::size_t size() const noexcept { return size_; }

  Address release() noexcept {
    size_ = 0;
    return address_;
  }

  // A hint, which kernels without transparent huge pages ignore.
  void prefer_huge_pages(bool wanted = true) const noexcept;
  void prefer_huge_pages(std::size_t offset, std::size_t size) const noexcept;

  // Replaces small pages that are in use by huge ones, now. Kernels before 6.1 ignore it.
  void collapse(std::size_t offset, std::size_t size) const noexcept;

  // Gives the private pages of one huge page's addresses to others that are mapped, with no copy
  // and no page fault. Each move may add a mapping. Where the kernel refuses, as before 5.7, the
  // target gets fresh pages. False if it is left with none.
  bool try_move_huge_page(std::size_t offset, std::size_t to) const noexcept;

  // A forked child finds nothing mapped here.
  void keep_from_children() const noexcept;

  // A forked child finds zeros here, or again a copy. It has no effect on shared memory.
  void wipe_in_children(bool wanted) const noexcept;

  bool try_allow_access(std::size_t offset, std::size_t size) const;

  // May fail when the process has no mappings to spare, which only loses the fault on a stray use.
  void deny_access(std::size_t offset, std::size_t size) const noexcept;

  // Takes the page faults now. Kernels before 5.14 ignore it.
  void populate(std::size_t offset, std::size_t size) const noexcept;

  // Frees private pages. They read as zero afterwards.
  void discard(std::size_t offset, std::size_t size) const noexcept;

  bool try_map_shared(std::size_t offset, std::size_t size, const File& file,
                      std::size_t file_offset) const;

  // The same for a descriptor that another owns. Writes to a private mapping never reach the file.
  enum class Sharing { shared, copy_on_write };
  bool try_map(std::size_t offset, std::size_t size, int descriptor, std::size_t file_offset,
               Sharing sharing) const noexcept;

 private:
  void* at(std::size_t offset) const noexcept { return reinterpret_cast<void*>(address_ + offset); }

  Address address_;
  std::size_t size_;
};

}  // namespace tenure
