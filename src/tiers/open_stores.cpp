#include "tiers/open_stores.hpp"

#include <cstdlib>
#include <mutex>
#include <set>
#include <vector>

#include "base/undo.hpp"
#include "os/lock.hpp"
#include "tiers/store_state.hpp"

namespace tenure {
namespace {

struct OpenStores {
  Lock lock;
  std::vector<std::weak_ptr<StoreState>> all;
  std::set<std::string> kinds_of_tier;
};

OpenStores& open_stores = *new OpenStores;

}  // namespace

void add_open_store(const std::shared_ptr<StoreState>& store) {
  const std::lock_guard guard(open_stores.lock);
  std::erase_if(open_stores.all, [](const auto& one) { return one.expired(); });
  open_stores.all.push_back(store);
}

void flush_at_exit_before(const std::string& kind_of_tier) {
  const std::lock_guard guard(open_stores.lock);
  if (open_stores.kinds_of_tier.insert(kind_of_tier).second) {
    std::atexit(flush_open_stores);
  }
}

void flush_open_stores() noexcept {
  std::vector<std::weak_ptr<StoreState>> all;
  succeeds([&] {
    const std::lock_guard guard(open_stores.lock);
    all = open_stores.all;
  });
  for (const auto& one : all) {
    if (const std::shared_ptr<StoreState> store = one.lock()) {
      store->flush_and_warn();
    }
  }
}

}  // namespace tenure
