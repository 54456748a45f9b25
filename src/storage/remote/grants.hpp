// The memory that an agent's peers may reach, by generation, and which of it is in use now.
//
// Generations count up from a random number, so those of another agent, or of an earlier one of the
// same name, are unknown here. Thread-safe.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "storage/remote/job.hpp"

namespace tenure::remote {

// Never 0, and with room to count up.
std::uint64_t random_identity();

class Grants {
 public:
  struct Grant;

  // Keeps a range from being taken back without a word. It must not outlive the grants.
  class Pin {
   public:
    Pin(const Pin&) = delete;
    Pin& operator=(const Pin&) = delete;

    // Throws `not_registered`, `out_of_bounds` or `read_only`, in words that are for the peer.
    Pin(Grants& grants, std::uint64_t generation, Address address, std::size_t size,
        Direction direction);
    ~Pin();

    const Region& region() const noexcept { return region_; }
    std::uint64_t whole_generation() const noexcept;
    bool holds(std::uint64_t generation) const noexcept;

   private:
    Grants& grants_;
    std::shared_ptr<Grant> grant_;
    Region region_;
  };

  // `address` is what descriptors call the start of the region. Both return the generation.
  std::uint64_t add(const Region& region, Address address);
  std::uint64_t add_part(std::uint64_t whole, const Region& part);

  // No new pin is given for it or its parts. False if some are still held after `patience`.
  bool revoke(std::uint64_t generation, std::chrono::milliseconds patience) noexcept;

 private:
  std::uint64_t insert(const Region& region, Address address, std::shared_ptr<Grant> whole);

  std::mutex mutex_;
  std::condition_variable unpinned_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Grant>> grants_;
  std::uint64_t next_ = random_identity();
};

}  // namespace tenure::remote
