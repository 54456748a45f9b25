// While one of these lives, a persistent pool's new slices get an identity and no memory, on every
// thread. Usage and peaks are those of a real run, however little the source has left. A slice is
// mapped, at its full padded size, when it is first resolved. Guards nest.
#pragma once

#include <iosfwd>
#include <memory>

#include "tenure/persistent/slice.hpp"

namespace tenure {

class TENURE_API DryRun {
 public:
  explicit DryRun(PersistentPool& pool);
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;
  ~DryRun();

  friend TENURE_API std::ostream& operator<<(std::ostream& out, const DryRun& guard);

 private:
  std::shared_ptr<persistent::State> state_;
};

}  // namespace tenure
