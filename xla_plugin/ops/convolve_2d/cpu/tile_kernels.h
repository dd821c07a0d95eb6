// The steps between the transforms of a tile. Elements are as in the FFT's pass_kernels.h.
#pragma once

#include <cstdint>

#include "xla_plugin/cpu/simd_level.h"
#include "xla_plugin/ops/convolve_2d/problem.h"

namespace jaxplug::cpu {

// A complex matrix as groups of adjacent columns, one column to a lane.
struct ImageTile {
  static constexpr int kMostColumns = 512;

  float* data;
  int64_t pitch;  // Scalars from one group to the next.
  int rows;
  int groups;
  const float* weights;  // An interleaved complex factor for each row.
};

struct TileKernels {
  // Fills the tile with the weighted window, and zeros beyond it.
  void (*load)(const convolve_2d::Window& window, const ImageTile& tile);
  // Undoes `load` for a conjugated tile, whose row r is at order[r].
  void (*store)(const ImageTile& tile, const int32_t* order, const convolve_2d::Window& window);

  // Copies one vector's worth of rows into `line`, one row to a lane.
  void (*take_rows)(const ImageTile& tile, int first, float* line);
  // Copies them back from a line whose column c is at order[c].
  void (*put_rows)(const float* line, const int32_t* order, const ImageTile& tile, int first);

  // target[i] = conj(source[order[i]] * factors[order[i]]) * scale, for i below count.
  void (*multiply)(const float* source, const float* factors, const int32_t* order, float scale,
                   float* target, int count);
};

JAXPLUG_SIMD_DECLARE(const TileKernels& tile_kernels();)

}  // namespace jaxplug::cpu
