// What one call of jaxplug_convolve_2d_v1 computes, on any platform. Device code reads it too.
#pragma once

#include <algorithm>
#include <cstdint>

#include "xla_plugin/core/dtype.h"

namespace jaxplug {
struct Array;
}

namespace jaxplug::convolve_2d {

inline constexpr int kMaxTaps = 96;  // Along either axis.
inline constexpr int64_t kMaxLength = 1 << 24;
inline constexpr int kMaxBatchRank = 8;

// The sizes along one of the two axes.
struct Axis {
  int32_t samples;
  int32_t taps;
  int32_t start;
  int32_t length;
};

// A batch of matrices, each dense and row-major.
struct Images {
  char* data;
  DType dtype;
  int64_t strides[kMaxBatchRank];  // In images, and 0 along an axis on which they are shared.
};

// For each example, with x zero outside its range:
//   y[i, j] = sum over p and q of x[i + rows.start - p, j + columns.start - q] * k[p, q]
struct Problem {
  Axis rows;
  Axis columns;
  int32_t batch_rank;
  int64_t batch[kMaxBatchRank];
  Images x, k, y;
  int64_t examples;
  int64_t filters;  // That the examples use. k may hold more, which are copies.

  // The image of x that an example uses.
  constexpr int64_t input_of(int64_t example) const {
    int64_t image = 0;
    for (int i = batch_rank - 1; i >= 0; example /= batch[i--]) {
      image += example % batch[i] * x.strides[i];
    }
    return image;
  }

  // The number of an example's filter, below `filters`.
  constexpr int64_t filter_of(int64_t example) const {
    int64_t filter = 0, weight = 1;
    for (int i = batch_rank - 1; i >= 0 && filters > 1; example /= batch[i--]) {
      if (k.strides[i] == 0) continue;
      filter += example % batch[i] * weight;
      weight *= batch[i];
    }
    return filter;
  }

  // The image of k that holds a filter.
  constexpr int64_t taps_of(int64_t filter) const {
    int64_t image = 0;
    for (int i = batch_rank - 1; i >= 0; --i) {
      if (k.strides[i] == 0) continue;
      image += filter % batch[i] * k.strides[i];
      filter /= batch[i];
    }
    return image;
  }
};

// Throws unless the arguments describe a convolution along the last two axes. The others are a
// Batch. Either all arrays are complex64, or each is float16, bfloat16 or float32.
Problem make_problem(const Array& x, const Array& k, const Array& y, int64_t row_start,
                     int64_t column_start);

// How overlap-save cuts one axis into tiles. Tile t holds the samples from origin + t * step, and
// from its position `skip` on, their cyclic convolution is the results from t * step.
struct Cut {
  int32_t origin;
  int32_t skip;
  int32_t step;
  int32_t count;
};

// Tiles are complex. A real one of 2R rows is held as R complex ones, the lower half being the
// imaginary parts. With row n weighted by exp(2 pi i n / 4R), a cyclic convolution of these is a
// negacyclic one of the real tile, which serves overlap-save as well, and needs no mirrored bins.
struct Tiling {
  Cut rows, columns;

  constexpr int64_t tiles() const { return int64_t{rows.count} * columns.count; }  // Of an image.
};

// Cuts the images into tiles of so many complex numbers. There are none if the filter is larger.
Tiling make_tiling(const Problem& problem, int32_t rows, int32_t columns);

// The part of an image that a tile covers. The tile starts at element (row, column), and only
// the image's rows and columns in [begin, end) may be touched.
struct Window {
  void* data;
  DType dtype;
  int32_t pitch;
  int32_t row, column;
  int32_t row_begin, row_end;
  int32_t column_begin, column_end;
};

constexpr Window whole_image(const Images& images, int64_t image, int32_t rows, int32_t columns) {
  const int bytes = images.dtype == DType::kC64 ? 8 : images.dtype == DType::kF32 ? 4 : 2;
  char* data = images.data + image * rows * columns * bytes;
  return {data, images.dtype, columns, 0, 0, 0, rows, 0, columns};
}

constexpr Window filter_window(const Problem& problem, int64_t filter) {
  return whole_image(problem.k, problem.taps_of(filter), problem.rows.taps, problem.columns.taps);
}

constexpr Window input_window(const Problem& problem, const Tiling& tiling, int64_t example,
                              uint32_t tile) {
  Window window = whole_image(problem.x, problem.input_of(example), problem.rows.samples,
                              problem.columns.samples);
  window.row = tiling.rows.origin + tile / tiling.columns.count * tiling.rows.step;
  window.column = tiling.columns.origin + tile % tiling.columns.count * tiling.columns.step;
  return window;
}

constexpr Window output_window(const Problem& problem, const Tiling& tiling, int64_t example,
                               uint32_t tile) {
  Window window = whole_image(problem.y, example, problem.rows.length, problem.columns.length);
  window.row_begin = tile / tiling.columns.count * tiling.rows.step;
  window.column_begin = tile % tiling.columns.count * tiling.columns.step;
  window.row = window.row_begin - tiling.rows.skip;
  window.column = window.column_begin - tiling.columns.skip;
  window.row_end = std::min(window.row_end, window.row_begin + tiling.rows.step);
  window.column_end = std::min(window.column_end, window.column_begin + tiling.columns.step);
  return window;
}

}  // namespace jaxplug::convolve_2d
