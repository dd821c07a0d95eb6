// Real convolution in single precision, and its backward pass, on the CPU.
#pragma once

#include "xla_plugin/cpu/executor.h"
#include "xla_plugin/ops/convolve/real_problem.h"

namespace jaxplug::convolution {

void run(const RealProblem& problem, const Buffers& buffers, cpu::Executor& executor);

}  // namespace jaxplug::convolution
