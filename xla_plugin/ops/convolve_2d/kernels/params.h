// What the host tells the kernels that convolve tiles of images.
#pragma once

#include <cstdint>

#include "xla_plugin/ops/convolve_2d/problem.h"

namespace jaxplug::convolve_2d {

// A block transforms rows() by columns() complex numbers in three stages: along the rows' index,
// along both indices, and along the columns' index.
struct TileShape {
  int first_row_radix, second_row_radix;
  int first_column_radix, second_column_radix;
  int threads;
  int blocks_per_sm;
  float cost_per_point;  // Relative to the other shapes.

  constexpr int rows() const { return first_row_radix * second_row_radix; }
  constexpr int columns() const { return first_column_radix * second_column_radix; }
  constexpr int points() const { return rows() * columns(); }
  // With this padding no stage has bank conflicts.
  constexpr int pitch() const { return columns() + 2; }
  constexpr int shared_memory() const { return rows() * pitch() * 2 * sizeof(float); }
  constexpr int64_t spectrum_bytes() const { return points() * 2 * sizeof(float); }
};

// The largest fits in the 99 KB of shared memory that every supported GPU has.
inline constexpr TileShape kTileShapes[] = {
    {4, 4, 2, 16, 64, 12, 1.0},
    {12, 4, 6, 16, 192, 4, 1.0},
    {24, 4, 8, 16, 256, 2, 1.15},
};

struct TileParams {
  Problem problem;
  Tiling tiling;
  void* spectra;
  // Whether this launch makes the filters' spectra, one a block, rather than applying them.
  bool transforms_filters;
  // Whether the launch's examples have a spectrum each, rather than one for each filter.
  bool spectra_by_example;
  int64_t first_example;
};

}  // namespace jaxplug::convolve_2d
