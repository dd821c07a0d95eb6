// The forward pass in one kernel, which streams the chosen experts' matrices past a few tokens.
#pragma once

#include "xla_plugin/cuda/stage.h"
#include "xla_plugin/ops/moe/problem.h"

namespace jaxplug::moe {

// Whether that is the faster way, or the only one.
bool suits_streaming(const Problem& problem);

void run_streamed(const cuda::Stream& stream, cuda::Stage stage, const Problem& problem);

}  // namespace jaxplug::moe
