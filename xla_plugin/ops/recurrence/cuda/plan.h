// Chooses how the scan kernels cut a recurrence into tiles. Needs no GPU.
#pragma once

#include <cstdint>
#include <optional>

#include "xla_plugin/core/array.h"
#include "xla_plugin/ops/recurrence/kernels/params.h"
#include "xla_plugin/ops/recurrence/kernels/pipeline.h"

namespace jaxplug::recurrence {

struct Plan {
  ScanParams params;
  int threads;
  int64_t scratch_bytes;  // To be zeroed before the launch.
};

// The plan expected to be fastest among those that fit in `scratch`, which may be empty.
Plan choose_plan(const Problem& problem, int multiprocessors, Scratch scratch);

struct PipelinePlan {
  PipelineParams params;
  bool is_wide;
  int64_t blocks;
  int shared_memory;
};

// A launch of the pipelined kernels, if they suit the problem. Then they are the faster ones.
std::optional<PipelinePlan> plan_pipeline(const Problem& problem, int multiprocessors,
                                          int shared_memory);

}  // namespace jaxplug::recurrence
