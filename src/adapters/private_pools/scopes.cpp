#include "adapters/private_pools/scopes.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "base/undo.hpp"

namespace tenure::adapters {

bool filter_accepts(const StreamFilter& filter, Stream stream) noexcept {
  bool accepted = false;
  succeeds([&] { accepted = filter(reinterpret_cast<void*>(stream.handle)); });
  return accepted;
}

std::list<Scopes::Scope>::iterator Scopes::find(const PoolEntry& pool) noexcept {
  return std::find_if(scopes_.begin(), scopes_.end(),
                      [&](const Scope& scope) { return scope.pool == &pool; });
}

void Scopes::begin(PoolEntry& pool, ScopeOptions options) {
  if (const auto open = find(pool); open != scopes_.end()) {
    if (!open->options.capture || open->capture) {
      throw Error(ErrorCode::invalid_argument, "already recording to mempool_id (" +
                                                   std::to_string(pool.memory->id.first) + ", " +
                                                   std::to_string(pool.memory->id.second) + ")");
    }
    end(pool);  // its capture has failed
  }
  std::list<Scope> added(1);
  Scope& scope = added.front();
  scope.pool = &pool;
  scope.options = std::move(options);
  if (scope.options.capture) {
    begin_capture(scope);
  }
  scopes_.splice(scope.options.is_innermost ? scopes_.begin() : scopes_.end(), added);
  any_ = true;
}

void Scopes::end(const PoolEntry& pool) noexcept {
  if (const auto scope = find(pool); scope != scopes_.end()) {
    end_capture(*scope);
    scopes_.erase(scope);
    any_ = !scopes_.empty();
  }
}

void Scopes::begin_capture(Scope& scope) {
  std::shared_ptr<GraphMemory>& holds = scope.pool->holds;
  if (!holds) {
    holds = std::make_shared<GraphMemory>(as_pool(allocator_));
  }
  streams_.begin_capture();
  Undo undo([&] { streams_.end_capture(); });
  scope.capture.emplace(*holds);
  undo.dismiss();
  ++captures_;
}

void Scopes::end_capture(Scope& scope) noexcept {
  if (scope.capture) {
    scope.capture->end();  // which does nothing after an abort
    scope.capture.reset();
    streams_.end_capture();
    --captures_;
  }
}

// If this fails, the pool finds out by itself, or assumes that every open capture uses the stream.
void Scopes::join(Scope& scope, Stream stream) noexcept {
  if (std::find(scope.members.begin(), scope.members.end(), stream) == scope.members.end()) {
    succeeds([&] {
      if (is_capturing(allocator_->place(), stream)) {
        scope.members.push_back(stream);
        scope.capture->add_stream(stream);
      }
    });
  }
}

PoolEntry* Scopes::select(Stream stream) noexcept {
  PoolEntry* selected = nullptr;
  for (Scope& scope : scopes_) {
    if ((selected == nullptr || scope.capture) && filter_accepts(scope.options.filter, stream)) {
      selected = selected != nullptr ? selected : scope.pool;
      if (scope.capture) {
        join(scope, stream);
      }
    }
  }
  return selected;
}

void Scopes::notice_capture(const PoolEntry& pool, Stream stream) {
  if (!any_capture() && is_capturing(allocator_->place(), stream)) {
    Scope& scope = *find(pool);
    begin_capture(scope);
    join(scope, stream);
  }
}

// A scope that no stream has joined may never have been meant for a capture, so it stays open.
std::vector<PoolEntry*> Scopes::abort_failed_captures() {
  const auto goes_on = [&](Stream stream) {
    bool is_open = false;  // the program may have destroyed the stream since
    succeeds([&] { is_open = is_capturing(allocator_->place(), stream); });
    return is_open;
  };
  std::vector<PoolEntry*> failed;
  for (Scope& scope : scopes_) {
    if (scope.capture && scope.options.capture && scope.thread == std::this_thread::get_id() &&
        !goes_on(*scope.options.capture)) {
      if (!scope.members.empty()) {
        failed.push_back(scope.pool);
      }
      scope.capture->abort();
      end_capture(scope);
    }
  }
  for (const PoolEntry* const pool : failed) {
    end(*pool);
  }
  return failed;
}

}  // namespace tenure::adapters
