// Capture and graphs. A graph is its work in the order of capture.
#include <map>
#include <utility>

#include "driver.h"

namespace mock {
namespace {

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
const void* this_thread() { return &thread_mode; }

// The references that a user object's maker still holds. The last of all to go destroys it.
auto& user_objects = *new std::multimap<CUuserObject, std::shared_ptr<void>>;

Graph& graph_at(void* handle) { return *static_cast<Graph*>(handle); }

cudaError_t capture_of(cudaStream_t handle, cudaStreamCaptureStatus* status, u64* id,
                       cudaGraph_t* graph) {
  const Lock lock(mutex);
  Stream* stream;
  TRY(find_stream(handle, stream));
  if (capture_that_blocks(*stream)) {
    return fail(cudaErrorStreamCaptureImplicit, "the null stream is asked about in a capture");
  }
  *status = cudaStreamCaptureStatusNone;
  if (const Capture* const capture = stream->capture.get()) {
    *status =
        capture->is_invalid ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    if (id) *id = capture->id;
    if (graph) *graph = reinterpret_cast<cudaGraph_t>(capture->graph.get());
  }
  return cudaSuccess;
}

}  // namespace

cudaError_t invalidate(Capture& capture, cudaError_t error, const char* what) {
  capture.is_invalid = true;
  return fail(error, "%s, during a capture", what);
}

cudaError_t check_safe_in_capture(const char* what) {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  for (Stream& stream : streams) {
    Capture* const capture = stream.capture.get();
    if (!capture || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    const bool binds_all =
        capture->mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
    if (binds_all || capture->thread == this_thread()) {
      return invalidate(*capture, cudaErrorStreamCaptureUnsupported, what);
    }
  }
  return cudaSuccess;
}

Capture* capture_that_blocks(const Stream& stream) {
  if (!stream.is_null) return nullptr;
  for (Stream& other : streams) {
    if (other.capture && other.blocks_with_null && other.device == stream.device) {
      return other.capture.get();
    }
  }
  return nullptr;
}

extern "C" {

// Puts Python's stand-in for a kernel on a stream: it runs at once, or is captured.
// Python raises where it runs at once, so the caller does that, if `*is_captured` is false.
cudaError_t mock_settle_or_capture(cudaStream_t handle, bool (*python)(u64), u64 argument,
                                   bool* is_captured) {
  const Lock lock(mutex);
  Stream* stream;
  TRY(find_stream(handle, stream));
  *is_captured = bool(stream->capture);
  if (!*is_captured) return settle(*stream);
  const Work work = [=] {
    return python(argument) ? cudaSuccess : fail(cudaErrorLaunchFailure, "a stand-in has raised");
  };
  stream->capture->graph->nodes.push_back({work, true});
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const Lock lock(mutex);
  static u64 last_id;
  Stream* stream;
  TRY(find_stream(handle, stream));
  if (stream->is_null || stream->capture) {
    return fail(cudaErrorIllegalState, "this stream cannot start a capture");
  }
  stream->capture.reset(new Capture{std::make_unique<Graph>(), ++last_id, mode, this_thread()});
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* result) {
  const Lock lock(mutex);
  Stream* stream;
  TRY(find_stream(handle, stream));
  const std::shared_ptr<Capture> capture = stream->capture;
  if (!capture) return fail(cudaErrorIllegalState, "this stream is not being captured");
  for (Stream& joined : streams) {
    if (joined.capture == capture) joined.capture = nullptr;
  }
  std::unique_ptr<Graph> graph = std::move(capture->graph);
  *result = capture->is_invalid ? nullptr : reinterpret_cast<cudaGraph_t>(graph.release());
  return *result ? cudaSuccess : fail(cudaErrorStreamCaptureInvalidated, "the capture has failed");
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return capture_of(handle, status, nullptr, nullptr);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status, u64* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t* dependency_count) {
  if (dependency_count) *dependency_count = 0;
  return capture_of(handle, status, id, graph);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream handle, cudaStreamCaptureStatus* status, u64* id,
                                   CUgraph* graph, const CUgraphNode**, size_t* dependency_count) {
  return as_result(
      cudaStreamGetCaptureInfo(handle, status, id, graph, nullptr, nullptr, dependency_count));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  if (nodes) return fail(cudaErrorNotSupported, "a graph's nodes can only be counted");
  *count = graph_at(graph).nodes.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, u64) {
  *instance = reinterpret_cast<cudaGraphExec_t>(new Graph(graph_at(graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph, u64 flags) {
  return cudaGraphInstantiate(instance, graph, flags);
}

cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete &graph_at(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  delete &graph_at(instance);
  return cudaSuccess;
}

// It runs at once, since a later wait could not leave the lock to run Python.
cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t handle) {
  Lock lock(mutex);
  Stream* stream;
  TRY(find_stream(handle, stream));
  if (stream->capture) {
    return invalidate(*stream->capture, cudaErrorStreamCaptureUnsupported, "a graph's launch");
  }
  TRY(settle(*stream));
  for (const Node& node : graph_at(instance).nodes) {
    if (node.calls_python) lock.unlock();
    TRY(node.work());
    if (node.calls_python) lock.lock();
  }
  return cudaSuccess;
}

CUresult cuUserObjectCreate(CUuserObject* handle, void* data, CUhostFn destroy, unsigned references,
                            unsigned) {
  const Lock lock(mutex);
  const std::shared_ptr<void> object(new char, [=](char* identity) {
    delete identity;
    destroy(data);
  });
  *handle = static_cast<CUuserObject>(object.get());
  while (references--) user_objects.emplace(*handle, object);
  return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject handle, unsigned references,
                                 unsigned flags) {
  const Lock lock(mutex);
  while (references--) {
    const auto reference = user_objects.find(handle);
    if (reference == user_objects.end()) {
      return as_result(fail(cudaErrorInvalidValue, "the caller has no reference to the object"));
    }
    graph_at(graph).user_objects.push_back(reference->second);
    if (flags & CU_GRAPH_USER_OBJECT_MOVE) user_objects.erase(reference);
  }
  return CUDA_SUCCESS;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* handle, void* data, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags) {
  return cudaError_t(cuUserObjectCreate(handle, data, destroy, references, flags));
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t handle,
                                      unsigned references, unsigned flags) {
  return cudaError_t(cuGraphRetainUserObject(graph, handle, references, flags));
}

}  // extern "C"
}  // namespace mock
