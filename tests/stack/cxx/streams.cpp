// Streams and events. Work runs as late as CUDA allows: only once something waits for it.
// So work on a wrong stream, or a read without a wait, gives stale values every time.
#include <algorithm>
#include <chrono>

#include "driver.h"

namespace mock {

// Never destroyed, since libraries call the driver while the process exits.
std::deque<Stream>& streams = *[] {
  auto* const all = new std::deque<Stream>;
  for (int device = 0; device < kDeviceCount; ++device) all->push_back({device, true, false});
  return all;
}();

namespace {

using Time = std::chrono::steady_clock::time_point;

struct Event {
  int device;
  std::vector<Mark> marks = {};
  std::shared_ptr<Capture> capture = nullptr;
  std::shared_ptr<Time> time = std::make_shared<Time>();
};

Event& event_at(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

bool block_each_other(const Stream& a, const Stream& b) {
  return a.device == b.device &&
         ((a.is_null && b.blocks_with_null) || (b.is_null && a.blocks_with_null));
}

// Gives the first error. Unlike a GPU it goes on after one, so that one fault fails one test.
cudaError_t run_until(std::vector<Mark> marks) {
  cudaError_t first = cudaSuccess;
  for (const auto [stream, count] : marks) {
    while (stream->done < count) {
      Stream::Queued& next = stream->queue.front();
      for (const cudaError_t error : {run_until(next.after), next.work ? next.work() : first}) {
        if (!first) first = error;
      }
      stream->queue.pop_front();
      ++stream->done;
    }
  }
  return first;
}

cudaError_t wait_for_stream(cudaStream_t handle, const char* what) {
  Stream* stream;
  TRY(find_stream(handle, stream));
  if (stream->capture) return invalidate(*stream->capture, cudaErrorStreamCaptureUnsupported, what);
  TRY(check_safe_in_capture(what));
  return settle(*stream);
}

cudaError_t wait_for_event(cudaEvent_t handle, const char* what) {
  const Event& event = event_at(handle);
  if (event.capture) return invalidate(*event.capture, cudaErrorCapturedEvent, what);
  TRY(check_safe_in_capture(what));
  return run_until(event.marks);
}

}  // namespace

cudaError_t find_stream(cudaStream_t handle, Stream*& stream) {
  stream = reinterpret_cast<Stream*>(handle);
  if (!handle || handle == cudaStreamLegacy) stream = &streams[current_device];
  if (std::ranges::any_of(streams, [&](Stream& known) { return &known == stream; })) {
    return cudaSuccess;
  }
  return fail(cudaErrorInvalidResourceHandle, "%p is not a stream", handle);
}

cudaError_t enqueue(Stream& stream, Work work, std::vector<Mark> after) {
  if (Capture* const capture = capture_that_blocks(stream)) {
    return invalidate(*capture, cudaErrorStreamCaptureImplicit, "work on the null stream");
  }
  if (stream.capture) {
    if (stream.capture->is_invalid) {
      return fail(cudaErrorStreamCaptureInvalidated, "the capture has failed already");
    }
    if (work) stream.capture->graph->nodes.push_back({std::move(work), false});
    return cudaSuccess;
  }
  for (Stream& other : streams) {
    if (block_each_other(stream, other) && !other.queue.empty()) after.push_back(other.end());
  }
  if (work || !after.empty()) stream.queue.push_back({std::move(work), std::move(after)});
  return cudaSuccess;
}

cudaError_t settle(Stream& stream) {
  TRY(enqueue(stream, nullptr));
  return run_until({stream.end()});
}

cudaError_t wait_for_device() {
  std::vector<Mark> ends;
  for (Stream& stream : streams) {
    if (stream.device == current_device) ends.push_back(stream.end());
  }
  return run_until(ends);
}

extern "C" {

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int priority) {
  const Lock lock(mutex);
  streams.push_back({current_device, false, !(flags & cudaStreamNonBlocking), priority});
  *handle = reinterpret_cast<cudaStream_t>(&streams.back());
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return cudaStreamCreateWithPriority(handle, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* handle) { return cudaStreamCreateWithFlags(handle, 0); }

// Its work still runs, and events may name it.
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned* flags) {
  const Lock lock(mutex);
  Stream* stream;
  TRY(find_stream(handle, stream));
  *flags = stream->is_null || stream->blocks_with_null ? cudaStreamDefault : cudaStreamNonBlocking;
  return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* priority) {
  const Lock lock(mutex);
  Stream* stream;
  TRY(find_stream(handle, stream));
  *priority = stream->priority;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const Lock lock(mutex);
  ++counts.waits;
  return wait_for_stream(handle, "a wait for a stream");
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  const Lock lock(mutex);
  return wait_for_stream(handle, "a query of a stream");
}

cudaError_t cudaDeviceSynchronize() {
  const Lock lock(mutex);
  ++counts.waits;
  for (Stream& stream : streams) {
    if (stream.capture && stream.device == current_device) {
      return invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported, "a wait for a device");
    }
  }
  return wait_for_device();
}

cudaError_t cudaEventCreate(cudaEvent_t* handle) {
  *handle = reinterpret_cast<cudaEvent_t>(new Event{current_device});
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned) {
  return cudaEventCreate(handle);
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  const Lock lock(mutex);
  delete &event_at(handle);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  const Lock lock(mutex);
  Event& event = event_at(handle);
  Stream* stream;
  TRY(find_stream(stream_handle, stream));
  if (stream->device != event.device) {
    return fail(cudaErrorInvalidResourceHandle, "the event and the stream are on two devices");
  }
  event.capture = stream->capture;
  if (event.capture) return cudaSuccess;
  TRY(enqueue(*stream, [time = event.time] {
    *time = std::chrono::steady_clock::now();
    return cudaSuccess;
  }));
  event.marks = {stream->end()};
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t stream, unsigned flags) {
  if (flags) return fail(cudaErrorNotSupported, "external events are not known");
  return cudaEventRecord(handle, stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle, unsigned) {
  const Lock lock(mutex);
  const Event& event = event_at(handle);
  Stream* stream;
  TRY(find_stream(stream_handle, stream));
  if (stream->capture && stream->capture != event.capture) {
    return invalidate(*stream->capture, cudaErrorStreamCaptureIsolation, "an event from outside");
  }
  if (!event.capture || !event.capture->graph) return enqueue(*stream, nullptr, event.marks);
  if (stream->is_null) {
    return invalidate(*event.capture, cudaErrorStreamCaptureImplicit, "work on the null stream");
  }
  stream->capture = event.capture;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  const Lock lock(mutex);
  ++counts.waits;
  return wait_for_event(handle, "a wait for an event");
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  const Lock lock(mutex);
  return wait_for_event(handle, "a query of an event");
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Lock lock(mutex);
  for (const cudaEvent_t handle : {start, end}) {
    for (const auto [stream, count] : event_at(handle).marks) {
      if (stream->done < count) return fail(cudaErrorNotReady, "nothing has waited for the event");
    }
  }
  const auto elapsed = *event_at(end).time - *event_at(start).time;
  *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  return cudaSuccess;
}

}  // extern "C"
}  // namespace mock
