// Launches the kernel that gives each block a single tile.
#pragma once

#include "xla_plugin/cuda/stream.h"
#include "xla_plugin/ops/matmul/problem.h"

namespace jaxplug::matmul {

const cuda::Function& single_tile_kernel(cuda::Context& context, const Problem& problem);

void launch_single_tile(const cuda::Stream& stream, const Problem& problem, const Tiling& tiling);

}  // namespace jaxplug::matmul
