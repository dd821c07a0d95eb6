// Cosine and sine transforms on a GPU.
#pragma once

#include "xla_plugin/cuda/stage.h"
#include "xla_plugin/ops/dct/problem.h"

namespace jaxplug::gpu_fft {

// Throws unless each axis has a length that a block transforms.
void dct(const cuda::Stream& stream, cuda::Stage stage, const DctProblem& problem, const void* x,
         void* y);

}  // namespace jaxplug::gpu_fft
