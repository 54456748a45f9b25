#include "allocators/pool/features/graphs.hpp"

#include <algorithm>
#include <chrono>
#include <exception>
#include <utility>

#include "allocators/pool/state.hpp"
#include "base/text.hpp"
#include "base/undo.hpp"
#include "base/unlocked.hpp"
#include "core/device.hpp"
#include "os/wait.hpp"
#include "tenure/graph_memory.hpp"

namespace tenure {
namespace pool {
namespace {

void end_device_capture(Place place) noexcept {
  succeeds([&] {  // which fails in a forked child
    if (Device* const device = device_of(place)) {
      device->end_capture();
    }
  });
}

}  // namespace

void Graphs::begin_capture(GraphPool& graph) {
  if (graph.capturing()) {
    throw Error(ErrorCode::invalid_argument, "this graph memory has a capture open already");
  }
  if (graph.paused()) {
    throw Error(ErrorCode::invalid_configuration,
                "nothing can be captured while the tag " + quote(graph.tag) + " is paused");
  }
  capturing_.push_back(&graph);
  graph.begin_capture();
  core_.space.tracker.begin_capture();
}

void Graphs::add_stream(GraphPool& graph, Stream stream) {
  const bool per_thread = core_.space.tracker.is_per_thread(stream);
  for (const GraphPool* other : capturing_) {
    if (other != &graph && other->has_stream(stream) && !per_thread) {
      throw Error(ErrorCode::invalid_argument,
                  "stream " + to_hex(stream.handle) + " belongs to another capture");
    }
  }
  graph.add_stream(stream);
}

void Graphs::end_capture(GraphPool& graph, bool keep) noexcept {
  if (!keep) {
    core_.blocks.drop_holds(graph, graph.capture_number(), {});
  }
  std::erase(capturing_, &graph);
  graph.end_capture(keep);
  core_.space.tracker.end_capture();
  end_device_capture(core_.space.place());
}

void Graphs::release(GraphPool& graph, Mark last_launch) noexcept {
  core_.space.tracker.join(graph.marks, last_launch);
  graph.release();
  core_.blocks.drop_holds(graph, 0, last_launch);
}

GraphPool* Graphs::route(Stream stream) {
  if (capturing_.empty()) {
    return nullptr;
  }
  const StreamTracker& tracker = core_.space.tracker;
  const auto has_it = [&](const GraphPool* graph) { return graph->has_stream(stream); };
  const auto known = std::find_if(capturing_.begin(), capturing_.end(), has_it);
  // The handle of the per-thread default stream means another stream on every other thread.
  if (known != capturing_.end() && !tracker.is_per_thread(stream)) {
    return *known;
  }
  if (!tracker.is_capturing(stream)) {
    return nullptr;
  }
  if (capturing_.size() == 1) {
    capturing_.front()->add_stream(stream);
    return capturing_.front();
  }
  if (std::count_if(capturing_.begin(), capturing_.end(), has_it) == 1) {
    return *known;
  }
  throw Error(ErrorCode::operation_failed,
              "stream " + to_hex(stream.handle) +
                  " is capturing, and the pool cannot tell for which of its open captures");
}

bool Graphs::try_end_use(BlockRecord& record, Stream stream, bool frees) {
  StreamTracker& tracker = core_.space.tracker;
  auto* const owner = static_cast<GraphPool*>(record.block.extent.owner);
  if (GraphPool* graph = route(stream)) {
    graph->hold(record, stream);
  } else if (owner != nullptr) {
    tracker.join(record.marks, tracker.mark(stream));
  } else {
    return false;
  }
  // In a confined pool, any stream may use the bytes until they leave the graph that has them.
  if (frees && tracker.confined() && (owner == nullptr || !owner->capturing())) {
    tracker.join(owner != nullptr ? owner->marks : record.marks, tracker.mark_device());
  }
  return true;
}

// If it cannot tell which capture used the block, it assumes that all of them did.
bool Graphs::end_use(BlockRecord& record, Stream stream, bool frees) noexcept {
  bool recorded = true;
  if (succeeds([&] { recorded = try_end_use(record, stream, frees); })) {
    return recorded;
  }
  core_.space.tracker.join(record.marks, core_.space.tracker.mark_device());
  record.shared = true;
  for (GraphPool* graph : capturing_) {
    record.held_for_good = !succeeds([&] { graph->hold(record); }) || record.held_for_good;
  }
  return true;
}

}  // namespace pool

using pool::GraphPool;

GraphMemory::GraphMemory(std::shared_ptr<Pool> pool) : pool_(as_pool(std::move(pool))) {
  Pool::State& state = *pool_->state_;
  state.core.refuse_if_inherited();
  const pool::Guard guard(state.core);
  id_ = state.private_ranges.add(std::make_unique<GraphPool>(state.core.space, current_tag()));
}

GraphMemory::~GraphMemory() {
  Pool::State& state = *pool_->state_;
  pool::Guard guard(state.core);
  GraphPool& graph = *state.private_ranges.find<GraphPool>(id_);
  if (graph.capturing()) {
    state.graphs.end_capture(graph, false);
  }
  const bool used = graph.capture_number() != 0;
  state.graphs.release(graph, used ? state.core.space.tracker.mark_device() : Mark{});
  state.private_ranges.collect_surplus(guard, used);
}

void GraphMemory::release(Stream stream) {
  Pool::State& state = *pool_->state_;
  pool::Guard guard(state.core);
  GraphPool& graph = *state.private_ranges.find<GraphPool>(id_);
  if (graph.capturing()) {
    throw Error(ErrorCode::invalid_argument, "graph memory cannot be released during its capture");
  }
  state.private_ranges.replace(id_, std::make_unique<GraphPool>(state.core.space, graph.tag));
  state.graphs.release(graph, state.core.space.tracker.mark(stream));
  state.private_ranges.collect_surplus(guard);
}

std::size_t GraphMemory::size() const {
  Pool::State& state = *pool_->state_;
  const pool::Guard guard(state.core);
  const GraphPool& graph = *state.private_ranges.find<GraphPool>(id_);
  std::size_t bytes = graph.held_bytes() - graph.surplus_bytes();
  state.core.blocks.visit([&](const pool::BlockRecord& record) {
    const bool kept_for_it = record.freed && record.resident && graph.holds(record);
    bytes += kept_for_it ? record.block.extent.range.size : 0;
  });
  return bytes;
}

GraphCapture::GraphCapture(GraphMemory& memory)
    : pool_(memory.pool_), id_(memory.id_), exceptions_(std::uncaught_exceptions()) {
  Pool::State& state = *pool_->state_;
  state.core.refuse_if_inherited();
  if (Device* const device = device_of(pool_->place())) {
    device->begin_capture();
  }
  Undo undo([&] { pool::end_device_capture(pool_->place()); });
  pool::Guard guard(state.core);
  while (state.core.is_waiting_for_device()) {  // which the capture would not survive
    unlocked(guard, [] { interruptibly::sleep_for(std::chrono::microseconds(100)); });
  }
  state.core.caches.flush();
  state.graphs.begin_capture(*state.private_ranges.find<GraphPool>(id_));
  undo.dismiss();
}

GraphCapture::GraphCapture(GraphMemory& memory, Stream stream) : GraphCapture(memory) {
  add_stream(stream);
}

GraphCapture::~GraphCapture() {
  finish(std::uncaught_exceptions() <= exceptions_);
}

void GraphCapture::add_stream(Stream stream) {
  if (!pool_) {
    throw Error(ErrorCode::invalid_argument, "the capture is over");
  }
  Pool::State& state = *pool_->state_;
  const pool::Guard guard(state.core);
  auto* graph = state.private_ranges.find<GraphPool>(id_);
  if (graph == nullptr || !graph->capturing()) {
    throw Error(ErrorCode::invalid_argument, "the capture is over: its graph memory has gone");
  }
  state.graphs.add_stream(*graph, stream);
}

void GraphCapture::finish(bool keep) noexcept {
  if (const std::shared_ptr<Pool> pool = std::exchange(pool_, nullptr)) {
    Pool::State& state = *pool->state_;
    pool::Guard guard(state.core);
    auto* graph = state.private_ranges.find<GraphPool>(id_);
    if (graph != nullptr && graph->capturing()) {
      state.graphs.end_capture(*graph, keep);
      state.private_ranges.collect_surplus(guard);
    }
  }
}

}  // namespace tenure
