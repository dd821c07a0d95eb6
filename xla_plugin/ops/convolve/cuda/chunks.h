// Divides a plan's rows into chunks that fit the scratch, and their examples into slices.
//
// Chunks are as large as they can be. Ones that would stay in the L2 cache are hardly a wave of
// blocks, and lose more at the ends of their launches than the cache gains.
#pragma once

#include "xla_plugin/ops/convolve/cuda/real_plan.h"

namespace jaxplug::convolution {

// Keeps the numbers of a launch's teams and blocks within 31 bits.
inline constexpr int64_t kMaxChunkRows = 1 << 22;

// Gives an array's rows a copy in the scratch: as points if they are long, and otherwise in
// `dtype`.
void stage(Use& use, RowLength length, DType dtype);

// Completes a plan whose uses are set. Returns false if not even one row fits.
bool divide_into_chunks(RealPlan& plan, int sm_count, int64_t scratch_bytes);

}  // namespace jaxplug::convolution
