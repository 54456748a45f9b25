#include "tenure/persistent/dry_run.hpp"

#include <ostream>

#include "allocators/persistent/state.hpp"

namespace tenure {

void persistent::State::nest_dry_run(int change) noexcept {
  const std::lock_guard guard(lock_);
  dry_runs_ += change;
}

DryRun::DryRun(PersistentPool& pool) : state_(persistent::State::of(pool)) {
  state_->nest_dry_run(1);
}

DryRun::~DryRun() {
  state_->nest_dry_run(-1);
}

std::ostream& operator<<(std::ostream& out, const DryRun& guard) {
  return out << "dry run of " << guard.state_->name();
}

}  // namespace tenure
