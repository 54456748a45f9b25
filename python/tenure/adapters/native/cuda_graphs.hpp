// PyTorch's private pools on Tenure's graph memory, for one device. CuPy's graphs use them too.
//
// A framework opens a scope on a pool id, with a filter that picks the allocations meant for it,
// and only afterwards begins the driver's capture. Each scope counts as a use of the pool until a
// release. Scopes are also opened with no capture to follow: their blocks are ordinary ones, except
// that those live during a capture into the same pool keep their memory as long as the pool does.
//
// Thread-safe. With no scope open, each question costs one load.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cuda_streams.hpp"
#include "tenure/pool.h"

namespace tenure::adapters {

using PoolId = std::pair<unsigned long long, unsigned long long>;  // c10::MempoolId_t
using StreamFilter = std::function<bool(void* stream)>;

class CudaGraphs {
 public:
  CudaGraphs(tenure_allocator* pool, const CudaContext& context, CudaStreams& streams)
      : pool_(pool), context_(context), streams_(streams) {}

  void begin(PoolId id, StreamFilter filter);
  void end(PoolId id);
  void release(PoolId id);

  // Closes the captures that this thread began, and that the driver has ended without a graph.
  void abort();

  // Comes before `stream` is named to the pool. Returns the pool id that an allocation outside any
  // capture belongs to, if it has one, for `note`.
  std::optional<PoolId> route(void* stream) {
    return scope_count_.load(std::memory_order_relaxed) == 0 ? std::nullopt : find_scope(stream);
  }

  void note(void* pointer, PoolId id);

  // For each free. True if a graph may use the block, which is then freed with its pool.
  bool keep(void* pointer);

 private:
  struct Scope {
    PoolId id;
    StreamFilter filter;
    std::thread::id thread = std::this_thread::get_id();
    bool open = true;
    bool capture = false;
    std::vector<void*> streams{};  // that have joined the capture
  };

  struct PrivatePool {
    int uses = 0;
    tenure_graph_memory* memory = nullptr;  // from its first capture on
    std::vector<void*> kept;
  };

  struct ScopedBlock {
    PoolId id;
    bool captured = false;
  };

  std::optional<PoolId> find_scope(void* stream);

  // These need the lock.
  void begin_capture(Scope& scope);
  void close(PoolId id, int (*end_capture)(tenure_graph_memory*));

  tenure_allocator* const pool_;
  const CudaContext& context_;
  CudaStreams& streams_;

  std::mutex mutex_;  // never held while a filter runs
  std::map<PoolId, PrivatePool> pools_;
  std::vector<std::shared_ptr<Scope>> scopes_;  // the newest last
  std::atomic<std::size_t> scope_count_ = 0;
  std::unordered_map<void*, ScopedBlock> scoped_;
  std::atomic<std::size_t> scoped_count_ = 0;
};

}  // namespace tenure::adapters
