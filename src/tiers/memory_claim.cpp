#include "tiers/memory_claim.hpp"

#include <algorithm>
#include <mutex>
#include <set>
#include <string>

#include "base/arithmetic.hpp"
#include "os/address_space.hpp"
#include "os/lock.hpp"
#include "os/memory.hpp"
#include "tenure/error.hpp"

namespace tenure {
namespace {

struct MemoryClaims {
  Lock lock;
  std::set<const MemoryClaim*> all;
};

MemoryClaims& memory_claims = *new MemoryClaims;

bool takes_host_memory(Place place) noexcept {
  return place.kind == Kind::host || place.kind == Kind::shm || place.kind == Kind::pinned;
}

// Such pages can be written back, so they need no memory of their own.
bool is_shared_mapping_of_a_file(Address address) {
  return std::ranges::any_of(shared_mappings(), [&](const SharedMapping& mapping) {
    return mapping.start <= address && address < mapping.end && !mapping.is_in_memory;
  });
}

}  // namespace

MemoryClaim::MemoryClaim() : fork_depth_(fork_depth()) {
  const std::lock_guard guard(memory_claims.lock);
  memory_claims.all.insert(this);
}

MemoryClaim::~MemoryClaim() {
  const std::lock_guard guard(memory_claims.lock);
  memory_claims.all.erase(this);
}

void MemoryClaim::admit(Place place, std::size_t size) {
  if (!takes_host_memory(place)) {
    return;
  }
  const std::lock_guard guard(memory_claims.lock);
  const auto require_room = [&](std::size_t limit, bool only_pinned) {
    std::size_t others = 0;
    for (const MemoryClaim* claim : memory_claims.all) {
      if (claim->fork_depth_ == fork_depth_ && (claim->is_pinned_ || !only_pinned)) {
        others += claim->host_bytes_;
      }
    }
    if (size > saturating_subtract(limit, others)) {
      const std::string tiers = only_pinned ? "pinned tiers" : "tiers";
      throw OutOfMemory(
          size > limit ? ErrorCode::too_large : ErrorCode::out_of_memory,
          "a tier of " + format_size(size) + " on " + to_string(place) +
              " cannot be backed: this process may use " + format_size(limit) + " of memory" +
              (only_pinned ? " without swap" : "") +
              (others != 0 ? ", and its other " + tiers + " take " + format_size(others) : ""));
    }
  };
  is_pinned_ = place.kind == Kind::pinned;
  if (is_pinned_) {
    require_room(physical_memory(), true);
  }
  require_room(machine_memory(), false);
  host_bytes_ = size;
}

void MemoryClaim::admit(const Layout& layout) {
  if (takes_host_memory(layout.place()) &&
      !is_shared_mapping_of_a_file(layout.views().front().address())) {
    admit(layout.place(), layout.blocks() * layout.block_size());
  }
}

std::vector<MemoryClaim::FileRange> MemoryClaim::file_ranges_of(const Layout& layout) {
  std::vector<FileRange> ranges;
  if (!layout.place().host_accessible()) {
    return ranges;
  }
  for (const SharedMapping& mapping : shared_mappings()) {
    for (const View& view : layout.views()) {
      const Address first = std::max(view.address(), mapping.start);
      const Address end = std::min(view.address() + view.size(), mapping.end);
      if (first < end) {
        ranges.push_back({mapping.file, mapping.offset + (first - mapping.start),
                          mapping.offset + (end - mapping.start)});
      }
    }
  }
  return ranges;
}

// `other` may be this claim, since two layers may be mappings of the same bytes.
bool MemoryClaim::shares_a_file_range(const MemoryClaim& other) const noexcept {
  for (const FileRange& theirs : other.file_ranges_) {
    for (const FileRange& ours : file_ranges_) {
      if (&ours != &theirs && ours.first < theirs.end && theirs.first < ours.end &&
          ours.file == theirs.file) {
        return true;
      }
    }
  }
  return false;
}

// A forked child has a private copy of what its parent's stores hold in host memory.
bool MemoryClaim::overlaps(const MemoryClaim& other) const noexcept {
  for (const Region& theirs : other.regions_) {
    for (const Region& ours : regions_) {
      if (ours.address < theirs.address + theirs.size &&
          theirs.address < ours.address + ours.size) {
        return other.fork_depth_ == fork_depth_ || !theirs.place.survives_fork();
      }
    }
  }
  return false;
}

void MemoryClaim::cover(const Layout& layout) {
  if (!layout.place().host_accessible() && !layout.place().device_accessible()) {
    return;
  }
  std::vector<Region> regions;
  for (const View& view : layout.views()) {
    regions.push_back(view.region());
  }
  std::vector<FileRange> file_ranges = file_ranges_of(layout);
  const std::lock_guard guard(memory_claims.lock);
  file_ranges_ = std::move(file_ranges);
  if (shares_a_file_range(*this)) {
    file_ranges_.clear();
    throw Error(ErrorCode::invalid_configuration,
                "two layers of a tier are mappings of the same bytes of a file, and each would "
                "overwrite the other");
  }
  regions_ = std::move(regions);
  if (std::any_of(memory_claims.all.begin(), memory_claims.all.end(),
                  [&](const MemoryClaim* other) {
                    return other != this && (overlaps(*other) || shares_a_file_range(*other));
                  })) {
    regions_.clear();
    file_ranges_.clear();
    throw Error(ErrorCode::invalid_configuration,
                "the memory of a tier on " + to_string(layout.place()) +
                    " is in use by another tier, and each would overwrite the other's blocks; "
                    "first close that store, and release its leases and drafts");
  }
}

}  // namespace tenure
