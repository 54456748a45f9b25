// The public handles.
#include <ostream>

#include "tenure/interrupt.hpp"
#include "tenure/tiers.hpp"
#include "tiers/block_copy.hpp"
#include "tiers/store_state.hpp"

namespace tenure {

SlotHold& SlotHold::operator=(SlotHold&& other) noexcept {
  if (this != &other) {
    release();
    state_ = std::move(other.state_);
    level_ = other.level_;
    slot_ = other.slot_;
    stream_ = other.stream_;
  }
  return *this;
}

void SlotHold::release() noexcept {
  if (state_) {
    state_->release(*this);
    state_.reset();
  }
}

const Layout& SlotHold::layout() const {
  if (!state_) {
    throw Error(ErrorCode::invalid_argument, "the lease or draft is empty");
  }
  return state_->layout(level_);
}

void Lease::copy_to(const View& to) const {
  copy_block(to, {layout(), slot()}, stream());
}

void Draft::copy_from(const View& from) const {
  copy_block({layout(), slot()}, from, stream());
}

BlockStore::BlockStore(const std::vector<Tier>& tiers, StoreOptions options)
    : state_(StoreState::open(tiers, options)) {}

BlockStore::~BlockStore() {
  const InterruptScope none;
  state_->close_and_warn();
}

void BlockStore::close() {
  state_->close();
}

void BlockStore::close(std::nothrow_t /*tag*/) noexcept {
  state_->close_and_warn();
}

const StoreOptions& BlockStore::options() const noexcept {
  return state_->options();
}

bool BlockStore::put(const Namespace& space, Key key, const View& bytes,
                     const PutOptions& options) {
  return state_->put({space.digest(), key}, bytes, options);
}

Draft BlockStore::draft(const LeaseOptions& options) {
  return state_->draft(options);
}

Lease BlockStore::publish(Draft&& draft, const Namespace& space, Key key,
                          std::optional<Key> parent) {
  return state_->publish(draft, {space.digest(), key}, parent);
}

std::size_t BlockStore::lookup(const Namespace& space, std::span<const Key> keys) {
  return state_->lookup(space.digest(), keys);
}

Lease BlockStore::lease(const Namespace& space, Key key, const LeaseOptions& options) {
  return state_->lease({space.digest(), key}, options);
}

std::size_t BlockStore::prefetch(const Namespace& space, std::span<const Key> keys,
                                 std::optional<std::size_t> tier) {
  return state_->prefetch(space.digest(), keys, tier);
}

bool BlockStore::erase(const Namespace& space, Key key) {
  return state_->erase({space.digest(), key});
}

void BlockStore::flush() {
  state_->flush();
}

bool BlockStore::holds(const Namespace& space, Key key, std::size_t tier) const {
  return state_->holds({space.digest(), key}, tier);
}

std::vector<TierStats> BlockStore::stats() const {
  return state_->stats();
}

void BlockStore::check() const {
  state_->check();
}

std::ostream& operator<<(std::ostream& out, const SlotHold& hold) {
  return hold ? out << "slot " << hold.slot() << " of " << hold.layout() : out << "no slot";
}

std::ostream& operator<<(std::ostream& out, const TierStats& stats) {
  out << stats.name << ": ";
  if (stats.capacity) {
    out << stats.blocks << " of " << *stats.capacity << " blocks, ";
  }
  return out << stats.hits << " hits, " << stats.misses << " misses, "
             << format_size(stats.written_bytes) << " written, " << format_size(stats.read_bytes)
             << " read, " << stats.errors << " errors";
}

std::ostream& operator<<(std::ostream& out, const BlockStore& store) {
  out << "blocks of " << format_size(store.options().block_size);
  for (const TierStats& stats : store.stats()) {
    out << "\n  " << stats;
  }
  return out;
}

}  // namespace tenure
