// The CUDA driver, opened at run time so that the wheel also loads where there is none.
#pragma once

#include <cuda.h>

#include "xla_plugin/core/error.h"

// cuda.h maps some of these names to versioned symbols, here and at every use alike.
#define JAXPLUG_DRIVER_FUNCTIONS(X)              \
  X(cuCtxGetCurrent)                             \
  X(cuCtxGetDevice)                              \
  X(cuCtxGetId)                                  \
  X(cuCtxPopCurrent)                             \
  X(cuCtxPushCurrent)                            \
  X(cuDeviceGetAttribute)                        \
  X(cuDriverGetVersion)                          \
  X(cuEventCreate)                               \
  X(cuEventRecord)                               \
  X(cuEventSynchronize)                          \
  X(cuFuncGetAttribute)                          \
  X(cuFuncGetParamInfo)                          \
  X(cuFuncSetAttribute)                          \
  X(cuGetErrorName)                              \
  X(cuGetErrorString)                            \
  X(cuGraphDestroy)                              \
  X(cuGraphRetainUserObject)                     \
  X(cuLaunchKernelEx)                            \
  X(cuMemAlloc)                                  \
  X(cuMemFree)                                   \
  X(cuMemcpy2DAsync)                             \
  X(cuMemcpyDtoDAsync)                           \
  X(cuMemcpyHtoDAsync)                           \
  X(cuMemsetD2D16Async)                          \
  X(cuMemsetD2D32Async)                          \
  X(cuMemsetD2D8Async)                           \
  X(cuMemsetD8Async)                             \
  X(cuModuleGetFunction)                         \
  X(cuModuleGetGlobal)                           \
  X(cuModuleLoadDataEx)                          \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuOccupancyMaxActiveClusters)                \
  X(cuStreamBeginCapture)                        \
  X(cuStreamCreate)                              \
  X(cuStreamDestroy)                             \
  X(cuStreamEndCapture)                          \
  X(cuStreamGetCaptureInfo)                      \
  X(cuStreamGetCtx)                              \
  X(cuStreamGetId)                               \
  X(cuStreamIsCapturing)                         \
  X(cuStreamSynchronize)                         \
  X(cuStreamWaitEvent)                           \
  X(cuTensorMapEncodeTiled)                      \
  X(cuThreadExchangeStreamCaptureMode)           \
  X(cuUserObjectCreate)                          \
  X(cuUserObjectRelease)

namespace jaxplug::cuda {

struct Driver {
#define JAXPLUG_DECLARE(name) decltype(&::name) name = nullptr;
  JAXPLUG_DRIVER_FUNCTIONS(JAXPLUG_DECLARE)
#undef JAXPLUG_DECLARE
};

// Opens the system's driver on first use, and throws if there is none.
const Driver& driver();

// Puts another driver in its place, as the tests do. `replacement` must outlive every use.
void use_driver(const Driver& replacement);

[[noreturn]] void fail_driver_call(CUresult result, const std::string& action);

// Throws unless a driver call succeeded. `action` completes the sentence "could not ...".
template <class... Parts>
void check(CUresult result, const Parts&... action) {
  if (result != CUDA_SUCCESS) fail_driver_call(result, concat(action...));
}

// Permits one-time set-up (loading, allocating) on a thread whose stream is being captured.
class SetUpScope {
 public:
  SetUpScope();
  ~SetUpScope();
  SetUpScope(const SetUpScope&) = delete;
  SetUpScope& operator=(const SetUpScope&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace jaxplug::cuda
