// Captured graphs. A launch gives each captured stream a queue of its own, so that branches are
// as unordered as they were captured, and races between them show.
#include "call.hpp"
#include "capture.hpp"
#include "streams.hpp"

namespace stand_in {
namespace {

// Returns all that it queued.
Clock submit_nodes(const std::vector<Node>& nodes, const Clock& start) {
  std::map<uint64_t, std::shared_ptr<Queue>> queues;
  std::vector<Clock> positions;
  Clock all;
  for (const Node& node : nodes) {
    auto& queue = queues[node.stream_id];
    if (!queue) {
      queue = std::make_shared<Queue>();
    }
    Clock position = start;
    for (const size_t earlier : node.after) {
      position.merge(positions[earlier]);
    }
    submit(node.work, queue, position, false);
    all.merge(position);
    positions.push_back(std::move(position));
  }
  return all;
}

}  // namespace

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return call(__func__, plain, [&] {
    if (nodes != nullptr) {
      refuse(CUDA_ERROR_NOT_SUPPORTED, "not-modelled", "handles of nodes");
    }
    pointee(count) = look_up(driver().graphs, graph, CUDA_ERROR_INVALID_VALUE).size();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph, unsigned long long) {
  return call(__func__, plain, [&] {
    const auto& nodes = look_up(driver().graphs, graph, CUDA_ERROR_INVALID_VALUE);
    pointee(handle) = new_handle<CUgraphExec>();
    driver().instances[*handle].nodes = nodes;
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return call(__func__, plain, [&] {
    GraphInstance& instance = look_up(driver().instances, handle, CUDA_ERROR_INVALID_VALUE);
    const auto stream = usable_stream(stream_handle);
    require_not_capturing(*stream);
    for (const Node& node : instance.nodes) {
      check(node.work);
    }
    begin_operation(*stream);
    stream->position.merge(instance.last_launch);
    enqueue(stream->queue, stream->position, {});  // so that holding the stream holds the nodes
    stream->position.merge(submit_nodes(instance.nodes, stream->position));
    enqueue(stream->queue, stream->position, [] {});  // the launch, as pending work
    instance.last_launch = stream->position;
    end_operation(*stream);
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return call(__func__, undoing, [&] {
    look_up(driver().graphs, handle, CUDA_ERROR_INVALID_VALUE);
    driver().graphs.erase(handle);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return call(__func__, undoing, [&] {
    look_up(driver().instances, handle, CUDA_ERROR_INVALID_VALUE);
    driver().instances.erase(handle);
  });
}

}  // namespace stand_in
