// Opening, closing and reporting.
#include "tiers/store_state.hpp"

#include <algorithm>

#include "base/invariant.hpp"
#include "base/undo.hpp"
#include "tenure/host.hpp"

namespace tenure {
namespace {

StoreOptions checked_store_options(const std::vector<Tier>& tiers, StoreOptions options) {
  const auto require = [](bool holds, const char* need) {
    if (!holds) {
      throw Error(ErrorCode::invalid_configuration, std::string("a block store needs ") + need);
    }
  };
  require(!tiers.empty(), "at least one tier");
  require(options.block_size != 0, "a block size");
  require(options.queue != 0, "a queue of at least 1");
  require(options.timeout.count() >= 0, "a timeout that is not negative");
  return options;
}

}  // namespace

StoreState::Call::Call(StoreState& store) : state(store) {
  if (store.fork_guard_.inherited()) [[unlikely]] {
    throw Error(ErrorCode::not_accessible,
                "this block store belongs to the parent process: open a new one after fork");
  }
  lock = std::unique_lock(store.mutex_);
}

bool StoreState::Call::wait() {
  constexpr std::chrono::milliseconds no_end = std::chrono::years(100);
  const auto now = std::chrono::steady_clock::now();
  if (!deadline) {
    deadline = now + std::min(state.options_.timeout, no_end);
  }
  if (now >= *deadline) {
    return false;
  }
  ++state.waiters_;
  state.changed_.wait_until(lock, *deadline);
  --state.waiters_;
  return true;
}

StoreState::StoreState(const std::vector<Tier>& tiers, StoreOptions options)
    : options_(checked_store_options(tiers, options)), tiers_(tiers.size()) {
  for (const Tier& tier : tiers) {
    add_level(tier);
  }
  if (home_ == nullptr) {
    const std::size_t blocks = std::clamp<std::size_t>(staging_limit / options.block_size, 2, 1024);
    add_level(memory_tier(host_source(), blocks * options.block_size));
  }
  const auto has_bytes = [](const auto& level) {
    return !level->in_memory() || level->layout->place().has_bytes();
  };
  if (std::any_of(levels_.begin(), levels_.end(), has_bytes) &&
      !std::all_of(levels_.begin(), levels_.end(), has_bytes)) {
    throw Error(ErrorCode::invalid_configuration,
                "a tier with no bytes (null, sim) cannot stand beside one that has them");
  }
}

void StoreState::add_level(const Tier& tier) {
  StoreOptions options = options_;
  if (levels_.size() == tiers_) {
    options.eviction = Eviction::lru;  // blocks only pass through the buffer
  }
  Level& level = *levels_.emplace_back(std::make_unique<Level>(tier, levels_.size(), options));
  if (level.in_memory()) {
    home_ = home_ != nullptr ? home_ : &level;
  } else if (level.shared) {
    first_shared_ = first_shared_ != nullptr ? first_shared_ : &level;
  } else {
    restore(level);
  }
  if (level.outer) {
    level.stats.notes = level.outer->notes();
  }
}

void StoreState::restore(Level& level) {
  std::vector<KeptBlock> kept;
  level.outer->list([&](const KeptBlock& block) { kept.push_back(block); });
  // An older copy would come back if the newer one were erased.
  for (const Slot slot : level.table.restore(std::move(kept))) {
    enqueue(level.writes, {.id = {}, .to = &level, .to_slot = slot});
  }
}

std::shared_ptr<StoreState> StoreState::open(const std::vector<Tier>& tiers, StoreOptions options) {
  auto state = std::make_shared<StoreState>(tiers, options);
  Undo undo([&] { state->close(); });
  state->start_workers();
  undo.dismiss();
  state->self_ = state;
  return state;
}

void StoreState::close() noexcept {
  if (fork_guard_.inherited()) {
    return;
  }
  if (self_) {
    succeeds([&] { flush(); });
  }
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !self_ || is_done(no_ticket - 1); });
  stopping_ = true;
  lock.unlock();
  for (Worker& worker : workers_) {
    worker.queue.wake.notify_all();
    if (worker.thread.joinable()) {
      worker.thread.join();
    }
  }
  workers_.clear();
  for (const auto& level : levels_) {
    level->outer.reset();
  }
  self_.reset();
}

void StoreState::require_tier(std::size_t tier) const {
  if (tier >= tiers_) {
    throw Error(ErrorCode::out_of_bounds, "there is no tier " + std::to_string(tier) +
                                              ": the store has " + std::to_string(tiers_));
  }
}

Level& StoreState::lender(std::optional<std::size_t> tier) {
  if (!tier) {
    return *home_;
  }
  require_tier(*tier);
  Level& level = *levels_[*tier];
  if (!level.in_memory() && !is_buffer(*home_)) {
    throw Error(ErrorCode::invalid_argument,
                level.title() + " is not in memory, so it has no addresses to lend");
  }
  return level.in_memory() ? level : *home_;
}

void StoreState::refuse_room(const Level& level) const {
  const SlotTable& table = level.table;
  const std::size_t drafts = table.drafts();
  throw OutOfMemory(ErrorCode::out_of_memory,
                    (is_buffer(level) ? "the store's buffer" : level.title()) +
                        " had no room for " + std::to_string(options_.timeout.count()) +
                        " ms: of its " + std::to_string(table.capacity()) + " blocks, " +
                        std::to_string(table.held() - drafts) + " are leased, " +
                        std::to_string(drafts) + " are drafts and " +
                        std::to_string(table.capacity() - table.held()) + " wait for transfers");
}

bool StoreState::holds(const BlockId& id, std::size_t tier) {
  require_tier(tier);
  const Call call(*this);
  return levels_[tier]->table.find(id) != no_slot;
}

std::vector<TierStats> StoreState::stats() {
  const Call call(*this);
  std::vector<TierStats> all;
  std::uint64_t unserved = keys_asked_;
  for (const auto& level : std::span(levels_).first(tiers_)) {
    TierStats& stats = all.emplace_back(level->stats);
    stats.name = level->traits.name;
    stats.capacity = level->traits.capacity;
    stats.blocks = level->table.listed();
    stats.held = level->table.held();
    stats.evictions = level->table.evictions();
    unserved -= stats.hits;
    stats.misses = unserved;
  }
  return all;
}

void StoreState::check() {
  const Call call(*this);
  for (const auto& level : levels_) {
    level->table.check();
    invariant(level->loads.waiting.size() <= options_.queue, "a queue of loads is bounded");
    const auto copies = std::count_if(level->writes.waiting.begin(), level->writes.waiting.end(),
                                      [](const BlockMove& one) { return one.from != nullptr; });
    invariant(static_cast<std::size_t>(copies) <= options_.queue, "a queue of writes is bounded");
  }
}

}  // namespace tenure
