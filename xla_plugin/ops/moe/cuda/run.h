// Enqueues a mixture-of-experts layer, or its backward pass.
#pragma once

#include "xla_plugin/cuda/stage.h"
#include "xla_plugin/ops/moe/problem.h"

namespace jaxplug::moe {

void run(const cuda::Stream& stream, cuda::Stage stage, const Problem& problem);

}  // namespace jaxplug::moe
