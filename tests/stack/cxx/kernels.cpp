// Modules and launches. A kernel that was compiled at run time runs on the emulator.
// torch's own come compiled, so their launches are checked and do nothing.
#include <cstring>
#include <string>

#include "driver.h"

namespace mock {

struct Fault {
  char message[512];
};

struct Use {
  u64 allocation, writes;
};

extern "C" {
const Fault* emulator_launch(const emulator::KernelInfo* kernel, const void* args, u32 grid,
                             u32 block, u64 shared_bytes);
const Use* emulator_uses();
void emulator_take_counts(void* traffic);
}

namespace {

// A kernel's build for the emulator. `parameter_sizes` ends with 0; it is null for gpuidx's
// kernels, which take one struct.
struct HostBuild {
  const emulator::KernelInfo* info;
  const u64* parameter_sizes;
};

struct Module {
  int device;
};

struct Function {
  std::string name;
  int device;
  HostBuild build = {};
  int most_dynamic_shared_bytes = kDefaultSharedBytes;
};

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};

constexpr u32 kWarpSize = 32;
constexpr u64 kParameterAlignment = 16;

void (*build_for_host)(CUmodule module, const char* name, HostBuild* build);
thread_local std::vector<Configuration> configurations;

Function& function_at(CUfunction handle) { return *reinterpret_cast<Function*>(handle); }

u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }

cudaError_t check_launch(const Configuration& launch, Stream*& stream) {
  TRY(find_stream(launch.stream, stream));
  if (stream->device != current_device) {
    return fail(cudaErrorInvalidResourceHandle, "a launch on a stream of another device");
  }
  const auto [grid, block, shared_bytes, handle] = launch;
  const u64 threads = u64(block.x) * block.y * block.z;
  if (!grid.x || !grid.y || !grid.z || grid.x >> 31 || !threads || threads > 1024) {
    return fail(cudaErrorInvalidValue, "a launch of %u blocks of %llu threads", grid.x, threads);
  }
  return cudaSuccess;
}

cudaError_t skip_launch(const Configuration& launch) {
  const Lock lock(mutex);
  Stream* stream;
  TRY(check_launch(launch, stream));
  return enqueue(*stream, stream->capture ? [] { return cudaSuccess; } : Work());
}

std::string packed_arguments(const HostBuild& build, void** parameters) {
  std::string packed(build.info->args_size, 0);
  if (!build.parameter_sizes) return packed.assign(static_cast<char*>(*parameters), packed.size());
  u64 offset = 0;
  for (const u64* size = build.parameter_sizes; *size; ++size) {
    memcpy(&packed[offset], *parameters++, *size);
    offset += round_up(*size, kParameterAlignment);
  }
  return packed;
}

cudaError_t run(const Function& function, const std::string& args, const Configuration& launch) {
  // The emulator runs whole warps. CuPy's kernels stride by the block's size, whatever it is.
  const Fault* const fault =
      emulator_launch(function.build.info, args.data(), launch.grid.x,
                      round_up(launch.block.x, kWarpSize), launch.shared_bytes);
  u64 traffic[16];
  emulator_take_counts(traffic);
  const char* const name = function.name.c_str();
  if (fault) return fail(cudaErrorIllegalAddress, "%s, %s", name, fault->message);
  for (const Use* use = emulator_uses(); use->allocation; ++use) {
    if (!is_reachable_from(function.device, use->allocation)) {
      return fail(cudaErrorIllegalAddress, "%s uses the memory of another device", name);
    }
  }
  return cudaSuccess;
}

cudaError_t launch_on_emulator(const Function& function, const Configuration& launch,
                               void** parameters) {
  const Lock lock(mutex);
  Stream* stream;
  TRY(check_launch(launch, stream));
  const char* const name = function.name.c_str();
  if (function.device != current_device) {
    return fail(cudaErrorInvalidResourceHandle, "%s was loaded on another device", name);
  }
  if (launch.shared_bytes > u64(function.most_dynamic_shared_bytes)) {
    return fail(cudaErrorInvalidValue, "%s has not asked for so much shared memory", name);
  }
  if (launch.grid.y * launch.grid.z * launch.block.y * launch.block.z != 1) {
    return fail(cudaErrorNotSupported, "%s has more than one dimension", name);
  }
  counts.launches += !function.build.parameter_sizes;
  return enqueue(*stream, [&function, launch, args = packed_arguments(function.build, parameters)] {
    return run(function, args, launch);
  });
}

}  // namespace

extern "C" {

void mock_set_builder(decltype(build_for_host) builder) { build_for_host = builder; }

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  *module = reinterpret_cast<CUmodule>(new Module{current_device});
  return CUDA_SUCCESS;
}

// Its functions may still be queued or captured.
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module, const char* name) {
  auto* const function = new Function{name, reinterpret_cast<Module*>(module)->device};
  build_for_host(module, name, &function->build);
  *handle = reinterpret_cast<CUfunction>(function);
  if (function->build.info) return CUDA_SUCCESS;
  return as_result(fail(cudaErrorSymbolNotFound, "%s cannot be built for the host", name));
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = 1024; break;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = 0; break;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      *value = function_at(handle).most_dynamic_shared_bytes;
      break;
    default: return as_result(fail(cudaErrorNotSupported, "attribute %d is not known", attribute));
  }
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > kMostSharedBytes) {
    return as_result(fail(cudaErrorInvalidValue, "attribute %d cannot be %d", attribute, value));
  }
  function_at(handle).most_dynamic_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction handle, u32 grid_x, u32 grid_y, u32 grid_z, u32 block_x,
                        u32 block_y, u32 block_z, u32 shared_bytes, CUstream stream,
                        void** parameters, void**) {
  const Configuration launch = {
      {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream};
  return as_result(launch_on_emulator(function_at(handle), launch, parameters));
}

// What nvcc's generated code calls, as a library loads and for each <<<...>>>.

void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
cudaError_t __cudaGetKernel() { return cudaSuccess; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configurations.push_back({grid, block, shared, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  const Configuration& last = configurations.back();
  *grid = last.grid, *block = last.block, *shared_bytes = last.shared_bytes, *stream = last.stream;
  configurations.pop_back();
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3 grid, dim3 block, void**, size_t shared_bytes,
                               cudaStream_t stream) {
  return skip_launch({grid, block, shared_bytes, stream});
}

cudaError_t cudaLaunchKernel(const void*, dim3 grid, dim3 block, void**, size_t shared_bytes,
                             cudaStream_t stream) {
  return skip_launch({grid, block, shared_bytes, stream});
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void*, void**) {
  return skip_launch({launch->gridDim, launch->blockDim, launch->dynamicSmemBytes, launch->stream});
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = 90;
  attributes->maxThreadsPerBlock = 1024;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace mock
