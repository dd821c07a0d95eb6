// Chooses how the scan kernels cut a recurrence into tiles. Needs no GPU.
#pragma once

#include <cstdint>

#include "xla_plugin/core/array.h"
#include "xla_plugin/ops/recurrence/kernels/params.h"

namespace jaxplug::recurrence {

struct Plan {
  ScanParams params;
  int threads;
  int64_t scratch_bytes;  // To be zeroed before the launch.
};

// The plan expected to be fastest among those that fit in `scratch`, which may be empty.
Plan choose_plan(const Problem& problem, int multiprocessors, Scratch scratch);

}  // namespace jaxplug::recurrence
