// Stream capture and graphs.
#include "runtime.hpp"

using namespace stand_in::runtime;

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return without_context(cuThreadExchangeStreamCaptureMode,
                         reinterpret_cast<CUstreamCaptureMode*>(mode));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return in_context(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return in_context(cuStreamEndCapture, stream, graph);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return in_context(cuStreamIsCapturing, stream, reinterpret_cast<CUstreamCaptureStatus*>(status));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* count) {
  return in_context(cuStreamGetCaptureInfo, stream,
                    reinterpret_cast<CUstreamCaptureStatus*>(status),
                    reinterpret_cast<cuuint64_t*>(id), graph, dependencies,
                    reinterpret_cast<const CUgraphEdgeData**>(edges), count);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return in_context(cuGraphGetNodes, graph, nodes, count);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(instance, graph, flags);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph,
                                          unsigned long long flags) {
  return in_context(cuGraphInstantiateWithFlags, instance, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return in_context(cuGraphLaunch, instance, stream);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return in_context(cuGraphDestroy, graph);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return in_context(cuGraphExecDestroy, instance);
}
