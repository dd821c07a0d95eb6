// The cosine and sine transforms on the CPU.
#pragma once

#include "xla_plugin/cpu/executor.h"
#include "xla_plugin/ops/dct/problem.h"

namespace jaxplug::cpu {

void dct(const DctProblem& problem, const void* x, void* y, Executor& executor);

}  // namespace jaxplug::cpu
