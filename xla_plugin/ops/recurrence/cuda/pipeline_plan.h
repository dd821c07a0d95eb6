// Chooses whether and how the pipelined kernels run a recurrence. Needs no GPU.
#pragma once

#include <cstdint>
#include <optional>

#include "xla_plugin/ops/recurrence/kernels/pipeline.h"

namespace jaxplug::recurrence {

struct PipelinePlan {
  PipelineParams params;
  bool is_wide;
  int64_t blocks;
  int shared_memory;
};

// A launch of the pipelined kernels, if they are expected to beat the tile kernels.
std::optional<PipelinePlan> plan_pipeline(const Problem& problem, int multiprocessors,
                                          int shared_memory);

}  // namespace jaxplug::recurrence
