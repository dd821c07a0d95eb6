// The short-time Fourier transform and its inverse on the CPU. Each thread holds only the few
// frames that it is transforming.
#pragma once

#include "xla_plugin/cpu/executor.h"
#include "xla_plugin/ops/stft/problem.h"

namespace jaxplug::cpu {

void stft(const StftProblem& problem, const void* x, const void* window, void* y,
          Executor& executor);
void istft(const IstftProblem& problem, const void* z, const void* window, void* y,
           Executor& executor);

}  // namespace jaxplug::cpu
