// The two fronts of the pool: the typed one, and the common interface.
#include <utility>

#include "allocators/persistent/state.hpp"

namespace tenure {
namespace {

using persistent::Slot;
using persistent::State;
using persistent::Way;

class PersistentAllocator final : public Allocator {
 public:
  explicit PersistentAllocator(std::shared_ptr<State> state) : state_(std::move(state)) {}

  [[gnu::flatten]] Block try_allocate(std::size_t size, Stream stream) override {
    const Slot* slot = state_->try_take(size, stream, Way::block);
    return slot != nullptr ? Block{slot->address, slot->token} : Block{};
  }

  [[gnu::flatten]] bool free(Block block, Stream stream) noexcept override {
    return state_->free(block, stream);
  }
  std::size_t trim(std::size_t keep) override { return state_->cleanup(keep); }
  void register_stream(Stream stream) override { state_->register_stream(stream); }
  void retire_stream(Stream stream) override { state_->retire_stream(stream); }

  Place place() const noexcept override { return state_->source().place(); }
  std::string name() const override { return state_->name(); }
  std::size_t largest_request() const noexcept override { return state_->max_size(); }
  std::size_t capacity() const noexcept override { return state_->source().meter().capacity(); }
  Stats stats() const override { return state_->stats(); }
  std::vector<NamedStat> named_stats() const override { return state_->named_stats(); }
  void check() const override { state_->check(); }
  OutOfMemory out_of_memory(std::size_t size) const override { return state_->out_of_memory(size); }

 private:
  std::shared_ptr<State> state_;
};

[[noreturn, gnu::noinline]] void refuse_slice(const State& state, std::size_t size) {
  if (size == 0) {
    throw Error(ErrorCode::invalid_argument, state.name() + " cannot make a slice of 0 bytes");
  }
  throw state.out_of_memory(size);
}

SliceHandle take_slice(State& state, std::size_t size, Stream stream, Way way) {
  Slot* slot = state.try_take(size, stream, way);
  if (slot == nullptr) [[unlikely]] {
    refuse_slice(state, size);
  }
  return State::adopt(slot);
}

}  // namespace

PersistentPool::PersistentPool(std::shared_ptr<Source> source, PersistentOptions options)
    : state_(State::create(std::move(source), options)) {}

[[gnu::flatten]] SliceHandle PersistentPool::try_reserve(std::size_t size, Stream stream) {
  return State::adopt(state_->try_take(size, stream, Way::reuse));
}

SliceHandle PersistentPool::try_allocate(std::size_t size, Stream stream) {
  return State::adopt(state_->try_take(size, stream, Way::make));
}

SliceHandle PersistentPool::allocate(std::size_t size, Stream stream) {
  return take_slice(*state_, size, stream, Way::make);
}

[[gnu::flatten]] SliceHandle PersistentPool::try_reserve_or_allocate(std::size_t size,
                                                                     Stream stream) {
  return State::adopt(state_->try_take(size, stream, Way::either));
}

[[gnu::flatten]] SliceHandle PersistentPool::reserve_or_allocate(std::size_t size, Stream stream) {
  return take_slice(*state_, size, stream, Way::either);
}

bool PersistentPool::has_size(std::size_t size) const {
  return state_->has_size(size);
}

bool PersistentPool::accepts(std::size_t size) const noexcept {
  return state_->accepts(size);
}

Region PersistentPool::resolve(const Binding& binding) {
  return state_->resolve(binding);
}

std::size_t PersistentPool::cleanup() {
  return state_->cleanup(0);
}

Cursor PersistentPool::cursor(Stream stream) {
  const std::lock_guard guard(state_->lock());
  return state_->cursors().record(stream);
}

void PersistentPool::register_stream(Stream stream) {
  state_->register_stream(stream);
}

void PersistentPool::retire_stream(Stream stream) {
  state_->retire_stream(stream);
}

Place PersistentPool::place() const noexcept {
  return state_->source().place();
}

PersistentUsage PersistentPool::usage() const {
  return state_->report().usage;
}

PersistentReport PersistentPool::report() const {
  return state_->report();
}

std::vector<SliceCount> PersistentPool::sizes() const {
  return state_->sizes();
}

void PersistentPool::check() const {
  state_->check();
}

std::shared_ptr<Allocator> PersistentPool::allocator() const {
  return std::make_shared<PersistentAllocator>(state_);
}

std::shared_ptr<Allocator> persistent_allocator(std::shared_ptr<Source> source,
                                                PersistentOptions options) {
  return PersistentPool(std::move(source), options).allocator();
}

}  // namespace tenure
