// Chooses the passes of a transform along several axes, and runs them.
#pragma once

#include "xla_plugin/ops/fft/cuda/runner.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug::gpu_fft {

// A real result needs as much scratch as x has bytes. Each axis must be one that runs without any
// of its own, and in place unless it comes first; cuda_scratch.py holds those limits.
void run_fftn(Runner& runner, const FftnProblem& problem, const void* x, void* y, Scratch scratch);

}  // namespace jaxplug::gpu_fft
