// The stores that `flush_open_stores` and `exit` flush. Thread-safe.
#pragma once

#include <memory>
#include <string>

namespace tenure {

class StoreState;

void add_open_store(const std::shared_ptr<StoreState>& store);

// Exit handlers run newest first, and the flush must come before those of a library that a tier
// uses. So this is called for each kind of tier, once that has opened.
void flush_at_exit_before(const std::string& kind_of_tier);

}  // namespace tenure
