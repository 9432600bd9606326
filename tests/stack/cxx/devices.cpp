// Two devices with the properties of an H100, which cannot reach each other's memory.
#include <cstring>

#include "driver.h"

namespace mock {

std::mutex mutex;
thread_local int current_device = 0;
Counts counts;

namespace {

constexpr u64 kMemoryBytes = 80ull << 30;

constexpr cudaDeviceProp kProperties = [] {
  cudaDeviceProp p = {.name = "mock GPU", .totalGlobalMem = kMemoryBytes};
  p.major = 9;
  p.multiProcessorCount = 132;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 2147483647;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.sharedMemPerBlock = kDefaultSharedBytes;
  p.sharedMemPerBlockOptin = kMostSharedBytes;
  p.sharedMemPerMultiprocessor = kMostSharedBytes + 1024;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.l2CacheSize = 50 << 20;
  p.memoryBusWidth = 5120;
  p.unifiedAddressing = p.canMapHostMemory = 1;
  return p;
}();

char contexts[kDeviceCount];

cudaError_t check_device(int device) {
  if (0 <= device && device < kDeviceCount) return cudaSuccess;
  return fail(cudaErrorInvalidDevice, "there is no device %d", device);
}

template <class T, class Value> cudaError_t give(T* result, Value value) {
  *result = value;
  return cudaSuccess;
}

}  // namespace

extern "C" {

const Counts* mock_counts() { return &counts; }

cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, kDeviceCount); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return give(can, false); }

cudaError_t cudaSetDevice(int device) {
  TRY(check_device(device));
  return give(&current_device, device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  TRY(check_device(device));
  return give(properties, kProperties);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  TRY(check_device(device));
  const cudaDeviceProp& p = kProperties;
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return give(value, p.major);
    case cudaDevAttrComputeCapabilityMinor: return give(value, p.minor);
    case cudaDevAttrMultiProcessorCount: return give(value, p.multiProcessorCount);
    case cudaDevAttrWarpSize: return give(value, p.warpSize);
    case cudaDevAttrMaxThreadsPerBlock: return give(value, p.maxThreadsPerBlock);
    case cudaDevAttrMaxThreadsPerMultiProcessor: return give(value, p.maxThreadsPerMultiProcessor);
    case cudaDevAttrMaxGridDimX: return give(value, p.maxGridSize[0]);
    case cudaDevAttrMaxSharedMemoryPerBlock: return give(value, p.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return give(value, p.sharedMemPerBlockOptin);
    case cudaDevAttrL2CacheSize: return give(value, p.l2CacheSize);
    case cudaDevAttrGlobalMemoryBusWidth: return give(value, p.memoryBusWidth);
    case cudaDevAttrClockRate: return give(value, 1'980'000);
    case cudaDevAttrMemoryClockRate: return give(value, 2'619'000);
    case cudaDevAttrSingleToDoublePrecisionPerfRatio: return give(value, 2);
    case cudaDevAttrMemoryPoolsSupported:
    case cudaDevAttrGpuOverlap: return give(value, true);
    case cudaDevAttrMaxTexture1DLinearWidth: return give(value, 1 << 28);
    case cudaDevAttrComputeMode: return give(value, cudaComputeModeDefault);
    case cudaDevAttrKernelExecTimeout:
    case cudaDevAttrPageableMemoryAccess: return give(value, false);
    default: return fail(cudaErrorNotSupported, "device attribute %d is not known", attribute);
  }
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = kMemoryBytes;
  return give(free, kMemoryBytes - counts.live_bytes);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return give(greatest, -5);
}

CUresult cuDriverGetVersion(int* version) { return as_result(cudaDriverGetVersion(version)); }
CUresult cuCtxGetDevice(CUdevice* device) { return as_result(cudaGetDevice(device)); }
CUresult cuDeviceGet(CUdevice* device, int number) { return as_result(give(device, number)); }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return as_result(cudaDeviceGetAttribute(value, cudaDeviceAttr(attribute), device));
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return as_result(give(context, reinterpret_cast<CUcontext>(contexts + current_device)));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
  *flags = 0;
  return as_result(give(is_active, true));
}

}  // extern "C"
}  // namespace mock
