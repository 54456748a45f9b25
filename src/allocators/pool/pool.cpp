#include "tenure/pool.hpp"

#include <bit>
#include <utility>

#include "allocators/pool/pool_state.hpp"
#include "core/named_stats.hpp"

namespace tenure {
namespace {

std::shared_ptr<Source> checked(std::shared_ptr<Source> source) {
  if (!source) {
    throw Error(ErrorCode::invalid_argument, "a pool needs a source");
  }
  if (source->place().read_only()) {
    throw Error(ErrorCode::invalid_configuration,
                "a pool cannot use " + source->name() + ", which is read-only");
  }
  const std::size_t page_size = source->traits().page_size;
  if (page_size != 0 && (!std::has_single_bit(page_size) || page_size < Pool::alignment)) {
    throw Error(ErrorCode::invalid_configuration,
                "a pool cannot use pages of " + std::to_string(page_size) + " bytes");
  }
  return source;
}

}  // namespace

Pool::Pool(std::shared_ptr<Source> source, PoolOptions options)
    : state_(std::make_unique<State>(checked(std::move(source)), options)) {}

Pool::~Pool() = default;

[[gnu::flatten]] Block Pool::try_allocate(std::size_t size, Stream stream) {
  return state_->try_allocate(size, stream);
}

[[gnu::flatten]] bool Pool::free(Block block, Stream stream) noexcept {
  return state_->free(block, stream);
}

std::size_t Pool::trim(std::size_t keep) {
  return state_->trim(keep);
}

void Pool::register_stream(Stream stream) {
  state_->register_stream(stream);
}

void Pool::retire_stream(Stream stream) {
  state_->retire_stream(stream);
}

Place Pool::place() const noexcept {
  return state_->source().place();
}

std::string Pool::name() const {
  return "pool(" + state_->source().name() + ")";
}

std::size_t Pool::capacity() const noexcept {
  return state_->capacity();
}

Stats Pool::stats() const {
  return state_->stats();
}

PoolStats Pool::pool_stats() const {
  return state_->stats();
}

std::vector<NamedStat> Pool::named_stats() const {
  const PoolStats stats = state_->stats();
  return name_common_stats(stats, {{"allocations", stats.allocations},
                                   {"stitched_allocations", stats.stitched_allocations},
                                   {"failed_allocations", stats.failed_allocations},
                                   {"invalid_frees", stats.invalid_frees},
                                   {"views", stats.views},
                                   {"view_bytes", stats.view_bytes}});
}

void Pool::check() const {
  state_->check();
}

OutOfMemory Pool::out_of_memory(std::size_t size) const {
  return state_->out_of_memory(size);
}

}  // namespace tenure
