// The linear recurrence on the CPU. Threads and vector lanes take different sequences, or threads
// take different parts of a few long ones. Either way the result has the bits of the plain loop.
#pragma once

#include "xla_plugin/cpu/executor.h"
#include "xla_plugin/ops/recurrence/problem.h"

namespace jaxplug::cpu {

void run_recurrence(const recurrence::Problem& problem, Executor& executor);

}  // namespace jaxplug::cpu
