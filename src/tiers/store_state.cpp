// Opening and reporting.
#include "tiers/store_state.hpp"

#include <algorithm>

#include "base/invariant.hpp"
#include "base/undo.hpp"
#include "tenure/host.hpp"
#include "tiers/layout_tag.hpp"
#include "tiers/open_stores.hpp"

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
  require(options.stall.count() > 0, "a stall time above 0");
  options.stall = std::min<std::chrono::milliseconds>(options.stall, std::chrono::years(100));
  return options;
}

}  // namespace

StoreState::StoreState(const std::vector<Tier>& tiers, StoreOptions options)
    : options_(checked_store_options(tiers, options)), tiers_(tiers.size()) {
  if (tiers_ > most_tiers) {
    throw Error(ErrorCode::invalid_configuration,
                "a block store has at most " + std::to_string(most_tiers) + " tiers");
  }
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
  const auto given = std::span(levels_).first(tiers_);
  const bool all_shared =
      std::all_of(given.begin(), given.end(), [](const auto& level) { return level->shared; });
  std::vector<BlockShape> shapes;
  for (const auto& level : given) {
    level->may_lag = level->outer && tiers_ > 1 && !all_shared;
    if (level->in_memory()) {
      shapes.push_back(level->layout->shape());
    }
  }
  layout_ = layout_tag(shapes);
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
  }
}

void StoreState::start_tiers() {
  for (const auto& level : levels_) {
    if (level->outer) {
      level->outer->start(layout_);
      level->stats.notes = level->outer->notes();
    }
    if (level->is_local()) {
      std::vector<KeptBlock> kept;
      level->outer->list([&](const KeptBlock& block) { kept.push_back(block); });
      const std::lock_guard lock(mutex_);
      level->restore(std::move(kept), layout_);
    }
  }
}

// A disk tier may drop blocks as it starts, so whatever else can fail comes before.
std::shared_ptr<StoreState> StoreState::open(const std::vector<Tier>& tiers, StoreOptions options) {
  auto state = std::make_shared<StoreState>(tiers, options);
  add_open_store(state);
  for (const auto& level : state->levels_) {
    flush_at_exit_before(level->traits.name);
  }
  Undo undo([&] {
    Call call(*state);
    state->stop(call, false);
  });
  {
    const std::lock_guard lock(state->mutex_);
    state->self_ = state;
    state->start_workers();
  }
  state->start_tiers();
  undo.dismiss();
  return state;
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
  const Call call(*this, Call::Needs::nothing);
  return levels_[tier]->table.find(id) != no_slot;
}

std::vector<TierStats> StoreState::stats() {
  const Call call(*this, Call::Needs::nothing);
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
  const Call call(*this, Call::Needs::nothing);
  for (const auto& level : levels_) {
    level->table.check();
    for (const TransferQueue* queue : {&level->writes, &level->loads}) {
      const auto counted = std::ranges::count_if(queue->waiting, &BlockMove::counted);
      invariant(static_cast<std::size_t>(counted) == queue->counted, "a queue knows its length");
      invariant(queue->counted <= options_.queue, "a queue is bounded");
    }
    for (const BlockMove& write : level->backlog) {
      invariant(!write.pinned || write.from->table[write.from_slot].transfers != 0,
                "a waiting write keeps the source that it pins");
      invariant(!write.pinned || !(level->shared && level->may_lag), "a server holds up no slot");
    }
  }
}

}  // namespace tenure
