// Errors, and the calls that the mock does not know.
#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <utility>

#include "driver.h"

namespace mock {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

const char* name_of(int error) {
#define NAME(error) \
  case error: return #error
  switch (error) {
    NAME(cudaSuccess);
    NAME(cudaErrorInvalidValue);
    NAME(cudaErrorMemoryAllocation);
    NAME(cudaErrorInvalidDevice);
    NAME(cudaErrorInvalidResourceHandle);
    NAME(cudaErrorIllegalState);
    NAME(cudaErrorSymbolNotFound);
    NAME(cudaErrorIllegalAddress);
    NAME(cudaErrorLaunchFailure);
    NAME(cudaErrorNotSupported);
    NAME(cudaErrorStreamCaptureUnsupported);
    NAME(cudaErrorStreamCaptureInvalidated);
    NAME(cudaErrorStreamCaptureIsolation);
    NAME(cudaErrorStreamCaptureImplicit);
    NAME(cudaErrorCapturedEvent);
    default: return "cudaErrorUnknown";
  }
}

}  // namespace

cudaError_t fail(cudaError_t error, const char* why, ...) {
  char message[1024];
  va_list values;
  va_start(values, why);
  vsnprintf(message, sizeof message, why, values);
  va_end(values);
  fprintf(stderr, "mock driver: %s\n", message);
  return last_error = error;
}

extern "C" {

// Each name of CUDA's that no file here defines is generated as a call of this.
int mock_unknown_call(const char* name) {
  return fail(cudaErrorNotSupported, "%s is not known", name);
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t error) { return name_of(error); }
const char* cudaGetErrorString(cudaError_t error) { return name_of(error); }

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = name_of(error);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

CUresult cuLogsRegisterCallback(CUlogsCallback, void*, CUlogsCallbackHandle*) {
  return CUDA_SUCCESS;
}

CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle) { return CUDA_SUCCESS; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, u64,
                                             cudaDriverEntryPointQueryResult* found) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (found) *found = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, u64 flags,
                                    cudaDriverEntryPointQueryResult* found) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDA_VERSION, flags, found);
}

// NVIDIA's libraries each hold a runtime of their own, which starts by these calls and would go on
// through undocumented ones. They are told that there is no GPU.
CUresult cuInit(unsigned) { return CUDA_ERROR_NO_DEVICE; }

CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetProcAddress(const char*, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult*) {
  *function = nullptr;
  return CUDA_ERROR_NOT_FOUND;
}

}  // extern "C"
}  // namespace mock
