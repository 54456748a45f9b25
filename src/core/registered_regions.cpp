#include "core/registered_regions.hpp"

#include <mutex>

#include "os/lock.hpp"

namespace tenure {
namespace {

struct RegionList {
  Lock lock;
  std::list<Region> regions;
};

// Made as the library loads, and never destroyed, since static objects may hold storages.
RegionList& region_list() {
  static auto* const list = new RegionList;
  return *list;
}

[[maybe_unused]] const RegionList& region_list_at_load = region_list();

}  // namespace

RegisteredRegion::RegisteredRegion(const Region& region) {
  RegionList& list = region_list();
  const std::lock_guard guard(list.lock);
  entry_ = list.regions.insert(list.regions.end(), region);
}

RegisteredRegion::~RegisteredRegion() {
  RegionList& list = region_list();
  const std::lock_guard guard(list.lock);
  list.regions.erase(entry_);
}

std::vector<Region> RegisteredRegion::all() {
  RegionList& list = region_list();
  const std::lock_guard guard(list.lock);
  return {list.regions.begin(), list.regions.end()};
}

}  // namespace tenure
