#include "cuda_graphs.hpp"

#include <algorithm>
#include <string>

#include "cuda_status.hpp"

namespace tenure::adapters {
namespace {

// A capture's filter asks the driver, which refuses to answer for some streams at some times.
bool accepts(const StreamFilter& filter, void* stream) {
  try {
    return filter(stream);
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

void CudaGraphs::begin(PoolId id, StreamFilter filter) {
  // The default stream cannot capture, so a filter that takes it picks by thread, or takes all.
  const bool for_capture = !accepts(filter, nullptr);
  const auto scope = std::make_shared<Scope>(Scope{.id = id, .filter = std::move(filter)});

  const std::lock_guard guard(mutex_);
  if (std::any_of(scopes_.begin(), scopes_.end(), [&](auto& other) { return other->id == id; })) {
    throw Error(ErrorCode::invalid_argument, "already recording to the memory pool (" +
                                                 std::to_string(id.first) + ", " +
                                                 std::to_string(id.second) + ")");
  }
  scopes_.reserve(scopes_.size() + 1);
  PrivatePool& pool = pools_[id];
  if (for_capture) {
    begin_capture(*scope);
  }
  ++pool.uses;
  scopes_.push_back(scope);
  scope_count_ = scopes_.size();
}

void CudaGraphs::begin_capture(Scope& scope) {
  tenure_graph_memory*& memory = pools_.at(scope.id).memory;
  memory = memory != nullptr ? memory : tenure_graph_memory_open(pool_);
  if (memory == nullptr) {
    throw last_failure();
  }
  streams_.capture_begins();
  if (tenure_capture_begin(memory) != TENURE_OK) {
    streams_.capture_ended();
    throw last_failure();
  }
  scope.capture = true;
  for (auto& [pointer, block] : scoped_) {
    block.captured |= block.id == scope.id;
  }
}

void CudaGraphs::close(PoolId id, int (*end_capture)(tenure_graph_memory*)) {
  const auto entry =
      std::find_if(scopes_.begin(), scopes_.end(), [&](auto& scope) { return scope->id == id; });
  if (entry == scopes_.end()) {
    return;
  }
  if ((*entry)->capture) {
    end_capture(pools_.at(id).memory);
    streams_.capture_ended();
  }
  (*entry)->open = false;
  scopes_.erase(entry);
  scope_count_ = scopes_.size();
}

void CudaGraphs::end(PoolId id) {
  const std::lock_guard guard(mutex_);
  close(id, tenure_capture_end);
}

// The use stays counted: the framework may yet release it, and other graphs may share the pool.
void CudaGraphs::abort() {
  const std::lock_guard guard(mutex_);
  for (const auto& scope : std::vector(scopes_)) {
    if (scope->capture && scope->thread == std::this_thread::get_id() &&
        (scope->streams.empty() || !context_.is_capturing(scope->streams.front()))) {
      close(scope->id, tenure_capture_abort);
    }
  }
}

void CudaGraphs::release(PoolId id) {
  const std::lock_guard guard(mutex_);
  const auto entry = pools_.find(id);
  if (entry == pools_.end() || --entry->second.uses > 0) {
    return;
  }
  close(id, tenure_capture_end);
  tenure_graph_memory_close(entry->second.memory);
  for (void* const pointer : entry->second.kept) {
    streams_.free_after_device(pointer);
  }
  pools_.erase(entry);
  std::erase_if(scoped_, [&](const auto& block) { return block.second.id == id; });
  scoped_count_ = scoped_.size();
}

std::optional<PoolId> CudaGraphs::find_scope(void* stream) {
  std::unique_lock guard(mutex_);
  for (const auto& scope : scopes_) {
    if (std::count(scope->streams.begin(), scope->streams.end(), stream) != 0) {
      return std::nullopt;
    }
  }
  std::vector scopes(scopes_.rbegin(), scopes_.rend());
  std::stable_partition(scopes.begin(), scopes.end(), [](auto& scope) { return scope->capture; });
  const auto others =
      std::find_if(scopes.begin(), scopes.end(), [](auto& scope) { return !scope->capture; });
  guard.unlock();

  // Inside a capture, the graph's own pool comes before any scope that was opened in it.
  const bool capturing = context_.is_capturing(stream);
  const auto found = std::find_if(capturing ? scopes.begin() : others, scopes.end(),
                                  [&](auto& scope) { return accepts(scope->filter, stream); });
  guard.lock();
  if (found == scopes.end() || !(*found)->open) {
    return std::nullopt;
  }
  Scope& scope = **found;
  if (!capturing) {
    return scope.id;
  }
  if (!scope.capture) {  // one that the program began through the driver
    begin_capture(scope);
  }
  require_ok(tenure_capture_add_stream(pools_.at(scope.id).memory, stream));
  scope.streams.push_back(stream);
  return std::nullopt;
}

void CudaGraphs::note(void* pointer, PoolId id) {
  const std::lock_guard guard(mutex_);
  if (pools_.contains(id)) {
    scoped_[pointer] = {id};
    scoped_count_ = scoped_.size();
  }
}

bool CudaGraphs::keep(void* pointer) {
  if (scoped_count_.load(std::memory_order_relaxed) == 0) {
    return false;
  }
  const std::lock_guard guard(mutex_);
  const auto entry = scoped_.extract(pointer);
  scoped_count_ = scoped_.size();
  if (!entry || !entry.mapped().captured) {
    return false;
  }
  pools_.at(entry.mapped().id).kept.push_back(pointer);
  return true;
}

}  // namespace tenure::adapters
