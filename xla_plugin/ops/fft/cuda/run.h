// The FFT on a GPU.
#pragma once

#include "xla_plugin/cuda/stage.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug::gpu_fft {

void fft(const cuda::Stream& stream, cuda::Stage stage, const FftProblem& problem, const void* x,
         void* y, Scratch scratch);

void fftn(const cuda::Stream& stream, cuda::Stage stage, const FftnProblem& problem, const void* x,
          void* y, Scratch scratch);

}  // namespace jaxplug::gpu_fft
