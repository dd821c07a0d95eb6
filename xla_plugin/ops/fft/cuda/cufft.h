// cuFFT, opened at run time, for the plain transforms at which it beats our kernels.
#pragma once

#include "xla_plugin/ops/fft/cuda/device_runner.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug::gpu_fft {

// Runs an unscaled transform of complex or real data along its last one, two or three axes. Returns
// false and does nothing if cuFFT is missing, cannot plan it, or wants more work area than the
// scratch.
bool try_cufft(DeviceRunner& runner, const FftnProblem& problem, const void* x, void* y,
               Scratch scratch);

}  // namespace jaxplug::gpu_fft
