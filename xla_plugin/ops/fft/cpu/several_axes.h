// The FFT of several adjacent axes on the CPU.
#pragma once

#include "xla_plugin/cpu/executor.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug::cpu {

void fftn(const FftnProblem& problem, const void* x, void* y, Executor& executor);

}  // namespace jaxplug::cpu
