// Which private pool an allocation belongs to, and which captures are open. Not thread-safe, except
// for `any`.
//
// A framework opens a *scope* on a pool, with a filter that picks the streams or the thread whose
// allocations belong to it. For a graph it does so just before it begins the driver's capture. The
// device's pool is told of that capture, so that it makes no call which would invalidate it, and
// holds the ordinary blocks that the graph uses.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "adapters/framework_streams.hpp"
#include "adapters/private_pools/private_pool.hpp"
#include "tenure/graph_memory.hpp"

namespace tenure::adapters {

// A private pool that has not been released.
struct PoolEntry {
  std::shared_ptr<PrivatePool> memory;
  std::shared_ptr<GraphMemory> holds{};  // from its first capture on
  int uses = 0;
  bool lends = false;       // to ordinary requests that would fail
  bool has_served = false;  // one of its scopes has ended well
};

struct ScopeOptions {
  StreamFilter filter;
  std::optional<Stream> capture{};  // the stream that is about to capture, or does so
  bool is_innermost = true;         // it comes before the scopes that are open
};

class Scopes {
 public:
  Scopes(std::shared_ptr<Allocator> allocator, FrameworkStreams& streams)
      : allocator_(std::move(allocator)), streams_(streams) {}

  bool any() const noexcept { return any_.load(std::memory_order_relaxed); }
  bool any_capture() const noexcept { return captures_ != 0; }

  void begin(PoolEntry& pool, ScopeOptions options);
  void end(const PoolEntry& pool) noexcept;

  // Call it before the allocator sees the stream, so that a capturing one joins its capture.
  PoolEntry* select(Stream stream) noexcept;

  // For a stream that `select` gave this pool, in case the program captures through the driver.
  void notice_capture(const PoolEntry& pool, Stream stream);

  // When a capture fails, PyTorch may throw before it ends the scope. This gives up those that this
  // thread began and that the driver has ended, and returns their pools.
  std::vector<PoolEntry*> abort_failed_captures();

 private:
  struct Scope {
    PoolEntry* pool = nullptr;
    ScopeOptions options;
    std::thread::id thread = std::this_thread::get_id();
    std::optional<GraphCapture> capture{};
    std::vector<Stream> members{};  // of the capture
  };

  std::list<Scope>::iterator find(const PoolEntry& pool) noexcept;
  void begin_capture(Scope& scope);
  void end_capture(Scope& scope) noexcept;
  [[gnu::noinline]] void join(Scope& scope, Stream stream) noexcept;

  const std::shared_ptr<Allocator> allocator_;
  FrameworkStreams& streams_;
  std::list<Scope> scopes_;  // the first that accepts a stream wins
  int captures_ = 0;
  std::atomic<bool> any_ = false;
};

// False also if the filter throws, as a capture's does when the driver refuses to answer.
bool filter_accepts(const StreamFilter& filter, Stream stream) noexcept;

}  // namespace tenure::adapters
