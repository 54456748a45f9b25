#include "tiers/store/block_sizes.hpp"

#include "tenure/interrupt.hpp"

namespace tenure::store {
namespace {

void require_that(bool holds, std::string_view rule) {
  if (!holds) {
    throw Error(ErrorCode::invalid_configuration, std::string(rule));
  }
}

StoreOptions checked(StoreOptions options) {
  require_that(options.queue != 0, "a block store needs a queue of at least 1");
  require_that(options.timeout.count() >= 0, "a block store needs a timeout that is not negative");
  require_that(options.stall.count() > 0, "a block store needs a stall time above 0");
  options.stall = std::min<Duration>(options.stall, std::chrono::years(100));
  return options;
}

void add_counts(std::vector<TierStats>& sums, StoreState& state) {
  const std::vector<TierStats> all = state.stats();
  for (const TierState* tier : state.tiers.configured()) {
    const TierStats& stats = all[tier->number];
    TierStats& sum = sums[tier->open->position()];
    sum.blocks += stats.blocks;
    sum.held += stats.held;
    sum.hits += stats.hits;
    sum.misses += stats.misses;
    sum.written_bytes += stats.written_bytes;
    sum.read_bytes += stats.read_bytes;
    sum.evictions += stats.evictions;
    sum.errors += stats.errors;
    sum.lost_writes += stats.lost_writes;
    sum.used_bytes += stats.used_bytes;
    sum.last_error = stats.last_error.empty() ? sum.last_error : stats.last_error;
    for (const std::string& note : stats.notes) {
      if (std::ranges::find(sum.notes, note) == sum.notes.end()) {
        sum.notes.push_back(note);
      }
    }
  }
}

}  // namespace

BlockSizes::BlockSizes(const std::vector<Tier>& tiers, StoreOptions options,
                       const std::shared_ptr<Source>& lending_source)
    : options_(checked(options)) {
  require_that(!tiers.empty(), "a block store needs at least one tier");
  require_that(tiers.size() <= max_tiers,
               "a block store has at most " + std::to_string(max_tiers) + " tiers");
  open_tiers(tiers, lending_source);
  Undo undo([&] {
    const InterruptScope none;
    for (const auto& [size, entry] : entries_) {
      entry->state->lifecycle.abandon();
    }
  });
  open_first_sizes();
  undo.dismiss();
}

void BlockSizes::open_tiers(const std::vector<Tier>& tiers,
                            const std::shared_ptr<Source>& lending_source) {
  constexpr std::size_t common_buffer_size = 256 * MiB;
  std::shared_ptr<Source> unused = lending_source;
  for (const Tier& tier : tiers) {
    Tier::Factory factory = tier.factory();
    require_that(!factory.layout || !unused, "a tier on the caller's memory cannot be shared");
    if (factory.source && unused) {
      factory.source = std::exchange(unused, {});
    }
    const OpenTier& open = *tiers_.emplace_back(
        std::make_shared<OpenTier>(std::move(factory), tiers_.size(), options_.block_size));
    TierStats& stats = past_stats_.emplace_back(TierStats{.name = open.name()});
    stats.size_bytes = open.is_shared() ? std::nullopt : std::optional(open.budget().size());
    require_that(open.has_bytes() == tiers_.front()->has_bytes(),
                 "a tier with no bytes (null, sim) cannot stand beside one that has them");
  }
  if (unused) {
    buffer_ = std::make_shared<OpenTier>(Tier::Factory{unused, common_buffer_size}, tiers_.size(),
                                         options_.block_size);
  }
}

const View& BlockSizes::lending_memory() const {
  const auto first = std::ranges::find_if(tiers_, &OpenTier::in_memory);
  invariant(first != tiers_.end() || buffer_, "a store that is asked for its memory has some");
  return (first != tiers_.end() ? *first : buffer_)->memory();
}

// A disk tier may drop blocks as it starts, so whatever else can fail comes before that.
void BlockSizes::open_first_sizes() {
  std::size_t own = options_.block_size;
  for (const auto& tier : tiers_) {
    own = own != 0 ? own : tier->only_size();
  }
  if (own != 0) {
    auto state = std::make_shared<StoreState>(common_, tiers_, buffer_, options_, own);
    own_ = state.get();
    entries_.emplace(own, std::make_shared<Entry>(Entry{std::move(state)}));
  }
  for (const auto& tier : tiers_) {
    if (const BackendSet* const folder = tier->backends()) {
      for (const std::size_t size : folder->block_sizes()) {
        if (!entries_.contains(size)) {
          entries_.emplace(size, std::make_shared<Entry>(make_found(size)));
        }
      }
    }
  }
  for (const auto& [size, entry] : entries_) {
    entry->state->open();
  }
  for (const auto& tier : tiers_) {
    if (tier->backends() != nullptr) {
      fit_to_budget(*tier);
    }
  }
}

// Blocks that some tier cannot hold still take room on the disks that have them.
BlockSizes::Entry BlockSizes::make_found(std::size_t block_size) const {
  try {
    return {std::make_shared<StoreState>(common_, tiers_, buffer_, options_, block_size)};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_configuration) {
      throw;
    }
    OpenTiers folders = tiers_;
    std::erase_if(folders, [&](const auto& tier) {
      return tier->backends() == nullptr || !tier->backends()->block_sizes().contains(block_size);
    });
    return {std::make_shared<StoreState>(common_, folders, nullptr, options_, block_size),
            error.what()};
  }
}

void BlockSizes::fit_to_budget(OpenTier& tier) {
  const auto count = [&] { return stats()[tier.position()].blocks; };
  const std::size_t before = count();
  {
    const std::lock_guard lock(common_->mutex);
    tier.budget().trim();
  }
  std::vector<std::string>& notes = past_stats_[tier.position()].notes;
  tier.backends()->start(notes);
  if (const std::size_t lost = before - count(); lost != 0) {
    notes.push_back("lost the oldest " + std::to_string(lost) + " of " + std::to_string(before) +
                    " blocks, since its block sizes together had more than fit");
  }
}

BlockSizes::Pin BlockSizes::find(std::size_t block_size) {
  common_->require_own_process();
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(block_size);
  if (found == entries_.end()) {
    return nullptr;
  }
  if (const std::optional<std::string>& refusal = found->second->refusal) {
    throw Error(ErrorCode::invalid_configuration, *refusal);
  }
  return {found->second, found->second->state.get()};
}

BlockSizes::Pin BlockSizes::find_or_open(std::size_t block_size) {
  if (block_size == 0) {
    throw Error(ErrorCode::invalid_argument, "this call needs a block size");
  }
  if (Pin pin = find(block_size)) {
    return pin;
  }
  const InterruptScope none;  // a signal handler could not use the store from in here
  const std::lock_guard opening(opening_);
  require_open();
  if (Pin pin = find(block_size)) {
    return pin;
  }
  for (const auto& tier : tiers_) {  // a size that cannot open must leave no trace
    tier->require_fit(block_size);
  }
  if (buffer_) {
    buffer_->require_fit(block_size);
  }
  make_way();
  const auto entry = std::make_shared<Entry>(
      Entry{std::make_shared<StoreState>(common_, tiers_, buffer_, options_, block_size)});
  entry->state->open();
  Undo undo([&] { entry->state->lifecycle.abandon(); });
  const std::lock_guard lock(mutex_);
  entries_.emplace(block_size, entry);
  undo.dismiss();
  return {entry, entry->state.get()};
}

// An empty size that a call is using does not count, and closes the next time.
void BlockSizes::make_way() {
  while (entries_.size() >= limit && close_an_empty_size()) {
  }
  const auto stays = [&](const auto& one) {
    return one.second->state.get() == own_ || !one.second->state->is_empty();
  };
  const auto count = static_cast<std::size_t>(std::ranges::count_if(entries_, stays));
  require_that(count < limit,
               "the store has blocks of " + std::to_string(count) +
                   " sizes, and takes no other until one of them has been evicted or cleared");
}

bool BlockSizes::close_an_empty_size() {
  std::unique_lock lock(mutex_);
  const auto empty = std::ranges::find_if(entries_, [&](const auto& one) {
    StoreState& state = *one.second->state;
    return one.second.use_count() == 1 && &state != own_ && state.leave_if_empty();
  });
  if (empty == entries_.end()) {
    return false;
  }
  const std::shared_ptr<StoreState> state = entries_.extract(empty).mapped()->state;
  succeeds([&] { add_counts(past_stats_, *state); });
  lock.unlock();
  state->lifecycle.close_and_warn();
  for (const auto& tier : tiers_) {
    if (BackendSet* const folder = tier->backends()) {
      folder->remove(state->block_size());
    }
  }
  return true;
}

BlockSizes::Pin BlockSizes::find_if(Among among, const std::function<bool(StoreState&)>& test) {
  Pin size = next_larger(among, 0);
  while (size && !test(*size)) {
    size = next_larger(among, size->block_size());
  }
  return size;
}

BlockSizes::Pin BlockSizes::next_larger(Among among, std::size_t block_size) {
  common_->require_own_process();
  const std::lock_guard lock(mutex_);
  const auto found =
      std::find_if(entries_.upper_bound(block_size), entries_.end(),
                   [&](const auto& one) { return among == Among::all || !one.second->refusal; });
  return found != entries_.end() ? Pin(found->second, found->second->state.get()) : nullptr;
}

bool BlockSizes::has_several() {
  common_->require_own_process();
  const std::lock_guard lock(mutex_);
  return entries_.size() > 1;
}

std::vector<TierStats> BlockSizes::stats() {
  common_->require_own_process();
  const std::lock_guard lock(mutex_);
  std::vector<TierStats> sums = past_stats_;
  for (const auto& [size, entry] : entries_) {
    add_counts(sums, *entry->state);
  }
  return sums;
}

void BlockSizes::require_open() {
  common_->require_own_process();
  const std::lock_guard lock(mutex_);
  if (is_closed_) {
    throw closed_store_error();
  }
}

std::vector<Tier::Factory> BlockSizes::shared_tiers() {
  const std::lock_guard lock(mutex_);
  std::vector<Tier::Factory> factories;
  for (const auto& tier : tiers_) {
    if (tier->is_shared() && !is_closed_) {
      factories.push_back(tier->factory());
    }
  }
  return factories;
}

void BlockSizes::close(const std::function<void(Lifecycle&)>& close_size) noexcept {
  {
    const std::scoped_lock lock(opening_, mutex_);
    is_closed_ = true;  // so the entries no longer change
    for (const auto& tier : tiers_) {
      tier->close();
    }
  }
  for (const auto& [size, entry] : entries_) {
    close_size(entry->state->lifecycle);
  }
}

}  // namespace tenure::store
