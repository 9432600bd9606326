// Memory and copies. All memory is the emulator's, which checks each access of a kernel.
#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <string>

#include "driver.h"

namespace mock {

extern "C" {
u64 emulator_allocate(u64 size);
void emulator_free(u64 address);
u64 emulator_owner(u64 address, u64 size);
void emulator_mark_written(u64 address, u64 size);
}

thread_local bool is_rehearsing = false;

namespace {

constexpr int kPinned = -1;
constexpr u64 kMostSpoiledBytes = 4 << 20;

struct Allocation {
  u64 size;
  int device;
};

auto& allocations = *new std::map<u64, Allocation>;
// What the replay of a graph has allocated, and nothing has freed since.
auto& taken_by_replays = *new std::set<void*>;

// Null for pageable memory.
const Allocation* allocation_of(const void* pointer, u64 size = 0) {
  const auto found = allocations.find(emulator_owner(reinterpret_cast<u64>(pointer), size));
  return found == allocations.end() ? nullptr : &found->second;
}

cudaError_t allocate(void** pointer, u64 size, int device) {
  size_t free, total;
  cudaMemGetInfo(&free, &total);
  const Lock lock(mutex);
  TRY(check_safe_in_capture("an allocation"));
  *pointer = nullptr;
  if (size > free) return fail(cudaErrorMemoryAllocation, "%llu bytes are not free", size);
  if (!size) return cudaSuccess;
  const u64 address = emulator_allocate(size);
  *pointer = reinterpret_cast<void*>(address);
  // Python's stand-ins write unseen, so all counts as written. A read of junk shows in the result.
  emulator_mark_written(address, size);
  memset(*pointer, 0xa5, std::min(size, kMostSpoiledBytes));
  allocations[address] = {size, device};
  counts.live_bytes += size;
  return cudaSuccess;
}

cudaError_t check_inside(const void* pointer, u64 size) {
  if (allocation_of(pointer, size)) return cudaSuccess;
  return fail(cudaErrorInvalidValue, "%llu bytes at %p are in no allocation", size, pointer);
}

// `is_pageable` is for a side of the copy that must not be the device's.
cudaError_t check_side(const void* pointer, u64 size, bool must_be_device, bool& is_pageable) {
  is_pageable = !must_be_device && !allocation_of(pointer);
  return is_pageable ? cudaSuccess : check_inside(pointer, size);
}

}  // namespace

bool is_reachable_from(int device, u64 allocation) {
  const auto found = allocations.find(allocation);
  return found != allocations.end() &&
         (found->second.device == device || found->second.device == kPinned);
}

extern "C" {

void mock_set_rehearsing(bool value) { is_rehearsing = value; }

cudaError_t cudaMalloc(void** pointer, size_t size) {
  return allocate(pointer, size, current_device);
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
  return allocate(pointer, size, kPinned);
}

cudaError_t cudaFree(void* pointer) {
  if (!pointer) return cudaSuccess;
  const Lock lock(mutex);
  TRY(check_safe_in_capture("freeing memory"));
  const auto found = allocations.find(reinterpret_cast<u64>(pointer));
  if (found == allocations.end()) return fail(cudaErrorInvalidValue, "%p is not allocated", pointer);
  const int caller = current_device;
  for (current_device = 0; current_device < kDeviceCount; ++current_device) wait_for_device();
  current_device = caller;
  counts.live_bytes -= found->second.size;
  emulator_free(found->first);
  allocations.erase(found);
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** pointer, size_t size, cudaStream_t handle) {
  TRY(cudaMalloc(pointer, size));
  const Lock lock(mutex);
  Stream* stream;
  TRY(find_stream(handle, stream));
  if (!stream->capture) return cudaSuccess;
  return enqueue(*stream, [address = *pointer] {
    if (taken_by_replays.insert(address).second) return cudaSuccess;
    return fail(cudaErrorInvalidValue, "a graph is replayed before its %p is freed", address);
  });
}

// The memory is never used again.
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t handle) {
  const Lock lock(mutex);
  Stream* stream;
  TRY(find_stream(handle, stream));
  return enqueue(*stream, [=] {
    taken_by_replays.erase(pointer);
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const Lock lock(mutex);
  *attributes = {};
  if (const Allocation* const allocation = allocation_of(pointer)) {
    const bool is_pinned = allocation->device == kPinned;
    attributes->type = is_pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = is_pinned ? current_device : allocation->device;
    attributes->devicePointer = const_cast<void*>(pointer);
    if (is_pinned) attributes->hostPointer = attributes->devicePointer;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  const Lock lock(mutex);
  Stream* stream;
  TRY(find_stream(handle, stream));
  if (!size) return cudaSuccess;
  const bool is_within = kind == cudaMemcpyDeviceToDevice;
  bool to_pageable, from_pageable;
  TRY(check_side(target, size, is_within || kind == cudaMemcpyHostToDevice, to_pageable));
  TRY(check_side(source, size, is_within || kind == cudaMemcpyDeviceToHost, from_pageable));
  if (stream->capture && (to_pageable || from_pageable)) {
    return invalidate(*stream->capture, cudaErrorStreamCaptureUnsupported, "a pageable copy");
  }
  if (is_rehearsing && kind != cudaMemcpyDeviceToHost) return enqueue(*stream, nullptr);
  // The driver has read pageable memory, or written it, by the time that it returns.
  std::string staged(static_cast<const char*>(source), from_pageable ? size : 0);
  TRY(enqueue(*stream, [=, staged = std::move(staged)] {
    memmove(target, from_pageable ? staged.data() : source, size);
    return cudaSuccess;
  }));
  return to_pageable ? settle(*stream) : cudaSuccess;
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t size, cudaMemcpyKind kind) {
  TRY(cudaMemcpyAsync(target, source, size, kind, nullptr));
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void* target, int, const void* source, int, size_t size,
                                cudaStream_t handle) {
  return cudaMemcpyAsync(target, source, size, cudaMemcpyDeviceToDevice, handle);
}

cudaError_t cudaMemcpyPeer(void* target, int, const void* source, int, size_t size) {
  return cudaMemcpy(target, source, size, cudaMemcpyDeviceToDevice);
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t size, cudaStream_t handle) {
  const Lock lock(mutex);
  Stream* stream;
  TRY(find_stream(handle, stream));
  if (!size) return cudaSuccess;
  TRY(check_inside(target, size));
  if (is_rehearsing) return enqueue(*stream, nullptr);
  return enqueue(*stream, [=] {
    memset(target, value, size);
    return cudaSuccess;
  });
}

cudaError_t cudaMemset(void* target, int value, size_t size) {
  return cudaMemsetAsync(target, value, size, nullptr);
}

}  // extern "C"
}  // namespace mock
