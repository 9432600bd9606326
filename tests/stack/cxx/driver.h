// What the mock driver's parts share. One library serves CUDA's runtime and driver interfaces.
#pragma once
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "calls.h"

namespace mock {

using emulator::u32;
using emulator::u64;

// Every call holds this, which also keeps other threads out of the emulator.
extern std::mutex mutex;
using Lock = std::unique_lock<std::mutex>;

// Returns from the calling function unless `call` succeeds.
#define TRY(call) \
  if (const cudaError_t error = (call)) return error

// devices.cpp

constexpr int kDeviceCount = 2;
constexpr int kDefaultSharedBytes = 48 * 1024;
constexpr int kMostSharedBytes = 227 * 1024;
extern thread_local int current_device;

struct Counts {
  u64 waits, launches, live_bytes;
};
extern Counts counts;

// errors.cpp

// Says why on stderr, and leaves the error for cudaGetLastError.
__attribute__((format(printf, 2, 3))) cudaError_t fail(cudaError_t error, const char* why, ...);

// The two interfaces give their errors the same numbers, but only the runtime remembers one.
inline CUresult as_result(cudaError_t error) {
  if (error) cudaGetLastError();
  return CUresult(error);
}

// streams.cpp

using Work = std::function<cudaError_t()>;
struct Capture;
struct Stream;

// The first `count` pieces of work that a stream was given.
struct Mark {
  Stream* stream;
  u64 count;
};

struct Stream {
  struct Queued {
    Work work;
    std::vector<Mark> after;
  };

  int device;
  bool is_null, blocks_with_null;
  int priority = 0;
  std::deque<Queued> queue = {};
  u64 done = 0;
  std::shared_ptr<Capture> capture = nullptr;

  Mark end() { return {this, done + queue.size()}; }
};

extern std::deque<Stream>& streams;

cudaError_t find_stream(cudaStream_t handle, Stream*& stream);
cudaError_t enqueue(Stream& stream, Work work, std::vector<Mark> after = {});
// Runs what the stream has been given, without counting as a wait.
cudaError_t settle(Stream& stream);
cudaError_t wait_for_device();

// graphs.cpp

struct Node {
  Work work;
  bool calls_python;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct Capture {
  std::unique_ptr<Graph> graph;
  u64 id;
  cudaStreamCaptureMode mode;
  const void* thread;
  bool is_invalid = false;
};

// Ends a capture's chances, as CUDA does when it meets what no graph can hold.
cudaError_t invalidate(Capture& capture, cudaError_t error, const char* what);
// For the calls that only a relaxed capture allows, on whichever stream.
cudaError_t check_safe_in_capture(const char* what);
// The null stream would wait for any blocking stream, so it cannot be used while one is captured.
Capture* capture_that_blocks(const Stream& stream);

// memory.cpp

// Set while one of torch's own operators runs for its checks alone: its copies are dropped.
extern thread_local bool is_rehearsing;
bool is_reachable_from(int device, u64 allocation);

}  // namespace mock
