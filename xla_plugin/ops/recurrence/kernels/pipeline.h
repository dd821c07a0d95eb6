// What the host and the pipelined kernels agree on.
//
// A block takes a strip of neighbouring sequences, whose rows pass through a ring of stages in
// shared memory for each operand.
#pragma once

#include "xla_plugin/ops/recurrence/kernels/params.h"

namespace jaxplug::recurrence {

inline constexpr int kStageRows = 32;
inline constexpr int kProducerThreads = 128;

struct Pipeline {
  int width;  // Of a strip.
  int stages;

  // Two groups of consumers, and the producers.
  constexpr int threads() const { return 2 * width + kProducerThreads; }

  // Each row has room for the vector that it may straddle, and for a gap that keeps its alignment.
  constexpr int stage_bytes(int element_bytes) const {
    return kStageRows * (width * element_bytes + 2 * kVectorBytes);
  }
  constexpr int ring_bytes(int element_bytes) const { return stages * stage_bytes(element_bytes); }
};

// Wide strips read memory in longer runs, but make fewer blocks. The backward pass has too few
// registers for them.
inline constexpr Pipeline kNarrowPipeline{64, 6}, kWidePipeline{128, 4};

struct PipelineParams {
  Problem problem;
  uint32_t strips;  // In the axes after time.
};

}  // namespace jaxplug::recurrence
