#include <algorithm>

#include "xla_plugin/cpu/formats.h"
#include "xla_plugin/ops/convolve_2d/cpu/tile_kernels.h"
#include "xla_plugin/ops/fft/cpu/complex_vector.h"

namespace jaxplug::cpu::JAXPLUG_SIMD {
namespace {

using convolve_2d::Window;
using Value = ComplexVector<float>;

constexpr int kWidth = kLanes<float>;

// The elements of a tile's row that lie in the window.
struct Run {
  Run(const Window& window, int row, int columns) {
    row += window.row;
    if (row < window.row_begin || row >= window.row_end) return;
    begin = std::clamp(window.column_begin - window.column, 0, columns);
    end = std::clamp(window.column_end - window.column, begin, columns);
    offset = int64_t{row} * window.pitch + window.column;
  }

  int begin = 0, end = 0;
  int64_t offset = 0;  // Of the tile's column 0 in the image.
};

template <class F>
JAXPLUG_INLINE void with_real_format(DType dtype, F f) {
  if (dtype == DType::kBF16) return f(BFloat16{});
  dtype == DType::kF16 ? f(Float16{}) : f(Plain<float, 1>{});
}

// One part of a row of the tile: real, or imaginary.
void read_part(const Window& window, const ImageTile& tile, int row, int part,
               float* __restrict to) {
  const int columns = tile.groups * kWidth;
  const bool is_complex = window.dtype == DType::kC64;
  const Run run(window, row + (is_complex ? 0 : part * tile.rows), columns);
  for (int c = 0; c < run.begin; ++c) to[c] = 0;
  for (int c = run.end; c < columns; ++c) to[c] = 0;
  if (is_complex) {
    const float* from = static_cast<const float*>(window.data);
    for (int c = run.begin; c < run.end; ++c) to[c] = from[2 * (run.offset + c) + part];
    return;
  }
  with_real_format(window.dtype, [&]<class F>(F) {
    const auto* from = static_cast<const typename F::Stored*>(window.data);
    for (int c = run.begin; c < run.end; ++c) to[c] = F::template widen<1>(from[run.offset + c]);
  });
}

void write_part(const float* __restrict from, const ImageTile& tile, int row, int part,
                const Window& window) {
  const bool is_complex = window.dtype == DType::kC64;
  const Run run(window, row + (is_complex ? 0 : part * tile.rows), tile.groups * kWidth);
  if (is_complex) {
    float* to = static_cast<float*>(window.data);
    for (int c = run.begin; c < run.end; ++c) to[2 * (run.offset + c) + part] = from[c];
    return;
  }
  with_real_format(window.dtype, [&]<class F>(F) {
    auto* to = static_cast<typename F::Stored*>(window.data);
    for (int c = run.begin; c < run.end; ++c) to[run.offset + c] = F::template narrow<1>(from[c]);
  });
}

JAXPLUG_INLINE Value* group_of(const ImageTile& tile, int group) {
  return as_vectors(tile.data + group * tile.pitch);
}

void load_tile(const Window& window, const ImageTile& tile) {
  alignas(kVectorBytes) float re[ImageTile::kMostColumns], im[ImageTile::kMostColumns];
  for (int row = 0; row < tile.rows; ++row) {
    read_part(window, tile, row, 0, re);
    read_part(window, tile, row, 1, im);
    const Complex<float> weight = scalar_at(tile.weights, row);
    for (int g = 0; g < tile.groups; ++g) {
      group_of(tile, g)[row] = Value{load(re + g * kWidth), load(im + g * kWidth)} * weight;
    }
  }
}

void store_tile(const ImageTile& tile, const int32_t* order, const Window& window) {
  alignas(kVectorBytes) float re[ImageTile::kMostColumns], im[ImageTile::kMostColumns];
  for (int row = 0; row < tile.rows; ++row) {
    const Complex<float> weight = scalar_at(tile.weights, row);
    for (int g = 0; g < tile.groups; ++g) {
      const Value value = group_of(tile, g)[order[row]] * weight;
      store(re + g * kWidth, value.re);
      store(im + g * kWidth, -value.im);
    }
    write_part(re, tile, row, 0, window);
    write_part(im, tile, row, 1, window);
  }
}

// Transposes a square of kWidth elements, of which `source(i)` gives the i-th.
template <class Source>
JAXPLUG_INLINE void transpose_square(Source source, Value* target) {
  for (Vector<float> Value::* part : {&Value::re, &Value::im}) {
    Vector<float> square[kWidth];
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) square[i] = source(i)->*part;
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) target[i].*part = square[i];
  }
}

void take_rows(const ImageTile& tile, int first, float* line) {
  for (int g = 0; g < tile.groups; ++g) {
    const Value* rows = group_of(tile, g) + first;
    transpose_square([&](int i) { return rows + i; }, as_vectors(line) + g * kWidth);
  }
}

void put_rows(const float* line, const int32_t* order, const ImageTile& tile, int first) {
  for (int g = 0; g < tile.groups; ++g) {
    transpose_square([&](int i) { return as_vectors(line) + order[g * kWidth + i]; },
                     group_of(tile, g) + first);
  }
}

void multiply(const float* source, const float* factors, const int32_t* order, float scale,
              float* target, int count) {
  for (int i = 0; i < count; ++i) {
    const Value product = as_vectors(source)[order[i]] * as_vectors(factors)[order[i]];
    as_vectors(target)[i] = scale_parts(product, scale, -scale);
  }
}

}  // namespace

const TileKernels& tile_kernels() {
  static constexpr TileKernels kKernels{load_tile, store_tile, take_rows, put_rows, multiply};
  return kKernels;
}

}  // namespace jaxplug::cpu::JAXPLUG_SIMD
