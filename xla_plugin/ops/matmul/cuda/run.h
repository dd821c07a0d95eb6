// Enqueues matrix products.
#pragma once

#include "xla_plugin/cuda/stage.h"
#include "xla_plugin/ops/matmul/problem.h"

namespace jaxplug::matmul {

void run(const cuda::Stream& stream, cuda::Stage stage, const Problem& problem);

// Throws unless the GPU can run sm_90a kernels.
void require_hopper(const cuda::Stream& stream);

}  // namespace jaxplug::matmul
