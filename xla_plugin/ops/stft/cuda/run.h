// The short-time transform and its inverse on a GPU. They throw unless a block takes a frame.
#pragma once

#include "xla_plugin/cuda/stage.h"
#include "xla_plugin/ops/stft/problem.h"

namespace jaxplug::gpu_fft {

void stft(const cuda::Stream& stream, cuda::Stage stage, const StftProblem& problem, const void* x,
          const void* window, void* y);

void istft(const cuda::Stream& stream, cuda::Stage stage, const IstftProblem& problem,
           const void* z, const void* window, void* y);

}  // namespace jaxplug::gpu_fft
