// Chooses the path of a transform and runs it with our kernels.
#pragma once

#include "xla_plugin/ops/fft/cuda/runner.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug::gpu_fft {

// Whether cuFFT has butterflies for n. Past its largest it takes Bluestein's algorithm, in several
// kernels.
bool has_cufft_butterflies(int64_t n);

// Gives cuFFT the problem if it leaves nothing to fuse, at a length at which cuFFT is the faster.
bool try_rows_in_cufft(Runner& runner, const FftProblem& problem, const void* x, void* y,
                       Scratch scratch);

// Throws if the scratch is less than one line needs. cuda_scratch.py asks for at least that.
void run_fft(Runner& runner, const FftProblem& problem, const void* x, void* y, Scratch scratch);

}  // namespace jaxplug::gpu_fft
