#include <algorithm>

#include "xla_plugin/cpu/formats.h"
#include "xla_plugin/ops/convolve_2d/cpu/tile_kernels.h"
#include "xla_plugin/ops/fft/cpu/complex_vector.h"
#include "xla_plugin/ops/fft/cpu/lookahead.h"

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

// Where a row of the tile has its real or its imaginary parts.
JAXPLUG_INLINE Run run_of(const Window& window, const ImageTile& tile, int row, int part) {
  return Run(window, row + (window.dtype == DType::kC64 ? 0 : part * tile.rows),
             tile.groups * kWidth);
}

// The rows of a tile are too short for the processor to see them coming.
template <bool kWrites>
JAXPLUG_INLINE void prefetch_ahead(const Window& window, const ImageTile& tile, int row, int part) {
  constexpr int kRowsAhead = 6;
  const Run run = run_of(window, tile, row + kRowsAhead, part);
  const int size = window.dtype == DType::kC64 ? 8 : window.dtype == DType::kF32 ? 4 : 2;
  const char* data = static_cast<const char*>(window.data);
  const int64_t end = (run.offset + run.end) * size;
  for (int64_t at = (run.offset + run.begin) * size & -kCacheLine; at < end; at += kCacheLine) {
    __builtin_prefetch(data + at, kWrites);
  }
}

// Calls `move(column, lanes)` on whole vectors that cover a run, or if it is short on single ones.
template <class Move>
JAXPLUG_INLINE void for_each_vector(const Run& run, Move move) {
  constexpr int kLanes = kWidth < 8 ? kWidth : 8;  // The most that every format converts at once.
  if (run.end - run.begin < kLanes) {
    for (int c = run.begin; c < run.end; ++c) move(c, std::integral_constant<int, 1>{});
    return;
  }
  for (int c = run.begin; c < run.end; c += kLanes) {
    move(std::min(c, run.end - kLanes), std::integral_constant<int, kLanes>{});
  }
}

// Returns one part of a row as float32, which is in `buffer` unless the image has it whole.
JAXPLUG_INLINE const float* read_part(const Window& window, const ImageTile& tile, int row,
                                      int part, float* buffer) {
  prefetch_ahead<false>(window, tile, row, part);
  const Run run = run_of(window, tile, row, part);
  const float* image = static_cast<const float*>(window.data);
  if (run.end - run.begin < tile.groups * kWidth) {
    for (int g = 0; g < tile.groups; ++g) store(buffer + g * kWidth, Vector<float>{});
  } else if (window.dtype == DType::kF32) {
    return image + run.offset;
  }
  if (window.dtype == DType::kC64) {
    for (int c = run.begin; c < run.end; ++c) buffer[c] = image[2 * (run.offset + c) + part];
    return buffer;
  }
  with_real_format(window.dtype, [&]<class F, class Stored = typename F::Stored>(F) {
    const Stored* from = static_cast<const Stored*>(window.data);
    for_each_vector(run, [&](int c, auto lanes) {
      Reals<Stored, lanes> stored;
      __builtin_memcpy(&stored, from + (run.offset + c), sizeof stored);
      const auto values = F::template widen<lanes>(stored);
      __builtin_memcpy(buffer + c, &values, sizeof values);
    });
  });
  return buffer;
}

JAXPLUG_INLINE void write_part(const float* from, const Run& run, int part, const Window& window) {
  if (window.dtype == DType::kC64) {
    float* to = static_cast<float*>(window.data);
    for (int c = run.begin; c < run.end; ++c) to[2 * (run.offset + c) + part] = from[c];
    return;
  }
  with_real_format(window.dtype, [&]<class F, class Stored = typename F::Stored>(F) {
    Stored* to = static_cast<Stored*>(window.data);
    for_each_vector(run, [&](int c, auto lanes) {
      Reals<float, lanes> values;
      __builtin_memcpy(&values, from + c, sizeof values);
      const auto stored = F::template narrow<lanes>(values);
      __builtin_memcpy(to + (run.offset + c), &stored, sizeof stored);
    });
  });
}

JAXPLUG_INLINE Value* group_of(const ImageTile& tile, int group) {
  return as_vectors(tile.data + group * tile.pitch);
}

void load_tile(const Window& given, const ImageTile& tile) {
  const Window window = given;  // A copy that no store can alias.
  alignas(kVectorBytes) float buffers[2][ImageTile::kMostColumns];
  for (int row = 0; row < tile.rows; ++row) {
    const float* re = read_part(window, tile, row, 0, buffers[0]);
    const float* im = read_part(window, tile, row, 1, buffers[1]);
    const Complex<float> weight = scalar_at(tile.weights, row);
    for (int g = 0; g < tile.groups; ++g) {
      group_of(tile, g)[row] = Value{load(re + g * kWidth), load(im + g * kWidth)} * weight;
    }
  }
}

void store_tile(const ImageTile& tile, const int32_t* order, const Window& given) {
  const Window window = given;
  alignas(kVectorBytes) float parts[2][ImageTile::kMostColumns];
  for (int row = 0; row < tile.rows; ++row) {
    const Complex<float> weight = scalar_at(tile.weights, row);
    for (int g = 0; g < tile.groups; ++g) {
      const Value value = group_of(tile, g)[order[row]] * weight;
      store(parts[0] + g * kWidth, value.re);
      store(parts[1] + g * kWidth, -value.im);
    }
    for (int part = 0; part < 2; ++part) {
      prefetch_ahead<true>(window, tile, row, part);
      write_part(parts[part], run_of(window, tile, row, part), part, window);
    }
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
