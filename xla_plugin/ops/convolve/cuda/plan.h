// Chooses the path of a convolution and runs it.
#pragma once

#include "xla_plugin/ops/convolve/problem.h"
#include "xla_plugin/ops/fft/cuda/runner.h"

namespace jaxplug::gpu_fft {

// Whether the rows are too long for one block, even in segments.
bool takes_several_passes(Runner& runner, const ConvolveProblem& problem, int64_t scratch_bytes);

// Throws if the scratch is less than one row needs. cuda_scratch.py asks for at least that.
void run_convolve(Runner& runner, const ConvolveProblem& problem, const void* x, const void* k,
                  void* y, Scratch scratch);

}  // namespace jaxplug::gpu_fft
