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
    : state_(std::make_unique<State>(*this, checked(std::move(source)), options)) {
  if (options.confine) {
    confine_to_streams();
  }
  state_->reserve(options.reserve);
  state_->set_frozen(options.freeze);
}

Pool::~Pool() = default;

[[gnu::flatten]] Block Pool::try_allocate(std::size_t size, Stream stream) {
  return state_->try_allocate_for<pool::Key::token>(size, stream);
}

[[gnu::flatten]] bool Pool::free(Block block, Stream stream) noexcept {
  return state_->free(block, stream) != 0;
}

void Pool::mark_used(Block block, Stream stream) {
  state_->mark_used(block, stream, pool::Key::token);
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

void Pool::confine_to_streams() {
  state_->confine_to_streams();
}

void Pool::set_limit(std::size_t limit) {
  state_->set_limit(limit);
}

void Pool::on_pressure(PressureCallback callback) {
  state_->on_pressure(std::move(callback));
}

void Pool::reserve(std::size_t size) {
  state_->reserve(size);
}

void Pool::freeze() {
  state_->set_frozen(true);
}

void Pool::thaw() {
  state_->set_frozen(false);
}

std::size_t Pool::pause(std::string_view tag, PauseMode mode) {
  return state_->pause(tag, mode);
}

std::size_t Pool::resume(std::string_view tag) {
  return state_->resume(tag);
}

BlockBacking Pool::backing_of(const void* pointer) const {
  return state_->backing_of(reinterpret_cast<Address>(pointer));
}

void Pool::reset_peaks() {
  state_->reset_peaks();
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
  return state_->pool_stats();
}

std::vector<NamedStat> Pool::named_stats() const {
  const PoolStats stats = state_->pool_stats();
  return name_common_stats(stats, {{"limit_bytes", stats.limit_bytes},
                                   {"live_blocks", stats.live_blocks},
                                   {"pending_bytes", stats.pending_bytes},
                                   {"graph_bytes", stats.graph_bytes},
                                   {"paused_bytes", stats.paused_bytes},
                                   {"rounding_bytes", stats.rounding_bytes},
                                   {"allocations", stats.allocations},
                                   {"stitched_allocations", stats.stitched_allocations},
                                   {"failed_allocations", stats.failed_allocations},
                                   {"invalid_frees", stats.invalid_frees},
                                   {"stream_waits", stats.stream_waits},
                                   {"host_waits", stats.host_waits},
                                   {"views", stats.views},
                                   {"view_bytes", stats.view_bytes}});
}

std::vector<TagStat> Pool::tag_stats() const {
  return state_->tag_stats();
}

void Pool::check() const {
  state_->check();
}

OutOfMemory Pool::out_of_memory(std::size_t size) const {
  return state_->out_of_memory(size);
}

PointerAllocator* Pool::own_pointer_interface() noexcept {
  return state_.get();
}

std::shared_ptr<Pool> as_pool(const std::shared_ptr<Allocator>& allocator) {
  if (!allocator) {
    throw Error(ErrorCode::invalid_argument, "a pool is needed, and there is none");
  }
  auto* pool = dynamic_cast<Pool*>(&allocator->policy());
  if (pool == nullptr) {
    throw Error(ErrorCode::invalid_configuration, allocator->name() + " is not a pool");
  }
  return {allocator, pool};
}

}  // namespace tenure
