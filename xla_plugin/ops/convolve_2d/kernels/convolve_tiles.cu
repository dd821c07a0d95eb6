#include "xla_plugin/ops/convolve_2d/kernels/tile.cuh"

#define JAXPLUG_TILE_KERNEL(index)                                               \
  namespace jaxplug::convolve_2d {                                               \
  extern "C" __global__ void __launch_bounds__(kTileShapes[index].threads,       \
                                               kTileShapes[index].blocks_per_sm) \
      convolve_tile_##index(const __grid_constant__ TileParams params) {         \
    extern __shared__ float4 shared[];                                           \
    TileConvolution<index>(params, reinterpret_cast<Value*>(shared)).run();      \
  }                                                                              \
  }

JAXPLUG_TILE_KERNEL(0)
JAXPLUG_TILE_KERNEL(1)
JAXPLUG_TILE_KERNEL(2)
