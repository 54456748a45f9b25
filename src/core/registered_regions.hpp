// Every region that is registered with some other library, so that a pool can refuse to change the
// pages behind one. Thread-safe.
#pragma once

#include <list>
#include <vector>

#include "tenure/place.hpp"

namespace tenure {

// Lists a region for as long as it lives.
class RegisteredRegion {
 public:
  explicit RegisteredRegion(const Region& region);
  RegisteredRegion(const RegisteredRegion&) = delete;
  RegisteredRegion& operator=(const RegisteredRegion&) = delete;
  ~RegisteredRegion();

  static std::vector<Region> all();

 private:
  std::list<Region>::iterator entry_;
};

}  // namespace tenure
