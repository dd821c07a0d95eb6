// Convolves one tile of an image within a block: loads it, transforms both axes, multiplies by the
// filter's spectrum, transforms back and stores the part that the wrap-around has not spoiled.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "xla_plugin/ops/convolve_2d/kernels/params.h"
#include "xla_plugin/ops/fft/kernels/butterfly.h"

namespace jaxplug::convolve_2d {

using Value = gpu_fft::Complex<float>;

// exp(-2 pi i k / N)
template <int N>
struct Roots {
  Value values[N];

  constexpr Roots() : values{} {
    constexpr gpu_fft::detail::RootTable<float, N> kTable;
    for (int k = 0; k < N; ++k) values[k] = {kTable.cos[k], -kTable.sin[k]};
  }
};

template <int N>
__device__ constexpr Roots<N> kRoots;

template <class F>
__device__ __forceinline__ void with_scalar_type(DType dtype, F f) {
  if (dtype == DType::kBF16) return f(__nv_bfloat16{});
  dtype == DType::kF16 ? f(__half{}) : f(float{});
}

// start + stride * count, in one instruction. The compiler would keep every offset in registers.
template <class T>
__device__ __forceinline__ T* advance(T* start, int stride, int count) {
  T* end;
  asm("mad.wide.s32 %0, %1, %2, %3;"
      : "=l"(end)
      : "r"(stride), "r"(count * int{sizeof(T)}), "l"(start));
  __builtin_assume(__isGlobal(end));
  return end;
}

template <int kShapeIndex>
class TileConvolution {
 public:
  __device__ TileConvolution(const TileParams& params, Value* shared)
      : params_(params), problem_(params.problem), shared_(shared) {}

  __device__ __forceinline__ void run() const {
    const bool is_filter = params_.transforms_filters;
    const uint32_t tiles = is_filter ? 1 : params_.tiling.tiles();
    const uint32_t index = blockIdx.x / tiles, tile = blockIdx.x % tiles;
    const int64_t example = params_.first_example + index;
    const bool by_example = params_.spectra_by_example;
    const int64_t filter = is_filter && !by_example ? index : problem_.filter_of(example);
    float4* spectrum = static_cast<float4*>(params_.spectra);
    spectrum += (by_example ? index : filter) * (kPoints / 2);

    const Window source = is_filter ? filter_window(problem_, filter)
                                    : input_window(problem_, params_.tiling, example, tile);
    for_each<kR2 * kColumns>([&](int item) { first_stage(source, item); });
    __syncthreads();
    for_each<kR1 * kC2>([&](int item) { second_stage<false>(item); });
    __syncthreads();
    for_each<kRows * kC1>([&](int item) { multiply(spectrum, item); });
    if (is_filter) return;
    __syncthreads();
    for_each<kR1 * kC2>([&](int item) { second_stage<true>(item); });
    __syncthreads();
    const Window target = output_window(problem_, params_.tiling, example, tile);
    for_each<kR2 * kColumns>([&](int item) { undo_first_stage(target, item); });
  }

 private:
  static constexpr TileShape kShape = kTileShapes[kShapeIndex];
  static constexpr int kR1 = kShape.first_row_radix, kR2 = kShape.second_row_radix;
  static constexpr int kC1 = kShape.first_column_radix, kC2 = kShape.second_column_radix;
  static constexpr int kRows = kShape.rows(), kColumns = kShape.columns();
  static constexpr int kPoints = kShape.points(), kPitch = kShape.pitch();
  static constexpr int kThreads = kShape.threads;

  template <int kCount, class Body>
  static __device__ __forceinline__ void for_each(Body body) {
#pragma unroll 1
    for (int item = threadIdx.x; item < kCount; item += kThreads) body(item);
  }

  // Calls `visit(element, part)` for each part of an item's values that lies in the window.
  template <class Visit>
  static __device__ __forceinline__ void for_each_part(const Window& window, int item,
                                                       Value (&v)[kR1], Visit visit) {
    const int row = window.row + item / kColumns, column = window.column + item % kColumns;
    if (column < window.column_begin || column >= window.column_end) return;
    const bool is_complex = window.dtype == DType::kC64;
    const int parts = is_complex ? 2 : 1;
    const unsigned rows = window.row_end - window.row_begin;
    const int re_row = row - window.row_begin, im_row = re_row + (is_complex ? 0 : kRows);
    const int stride = kR2 * window.pitch * parts;
    with_scalar_type(window.dtype, [&]<class T>(T) {
      T* re = static_cast<T*>(window.data) + (int64_t{row} * window.pitch + column) * parts;
      T* im = re + (is_complex ? 1 : int64_t{kRows} * window.pitch);
#pragma unroll
      for (int i = 0; i < kR1; ++i) {
        if (static_cast<unsigned>(re_row + i * kR2) < rows) visit(advance(re, stride, i), v[i].re);
        if (static_cast<unsigned>(im_row + i * kR2) < rows) visit(advance(im, stride, i), v[i].im);
      }
    });
  }

  __device__ __forceinline__ void first_stage(const Window& source, int item) const {
    Value v[kR1] = {};
    for_each_part(source, item, v, []<class T>(const T* element, float& part) {
      part = static_cast<float>(__ldg(element));
    });
#pragma unroll
    for (int i = 1; i < kR1; ++i) v[i] = gpu_fft::rotate<4 * kR1>(v[i], 4 * kR1 - i);
    gpu_fft::butterfly(v);
    Value* place = shared_ + item / kColumns * kPitch + item % kColumns;
#pragma unroll
    for (int i = 0; i < kR1; ++i) place[i * kR2 * kPitch] = v[i];
  }

  __device__ __forceinline__ void undo_first_stage(const Window& target, int item) const {
    const int column = target.column + item % kColumns;
    if (column < target.column_begin || column >= target.column_end) return;
    const Value* place = shared_ + item / kColumns * kPitch + item % kColumns;
    Value v[kR1];
#pragma unroll
    for (int i = 0; i < kR1; ++i) v[i] = place[i * kR2 * kPitch];
    gpu_fft::inverse_butterfly(v);
#pragma unroll
    for (int i = 1; i < kR1; ++i) v[i] = gpu_fft::rotate<4 * kR1>(v[i], i);
    for_each_part(target, item, v, []<class T>(T* element, float part) { *element = T(part); });
  }

  // Finishes the transform along the rows' index, and starts the one along the columns'.
  template <bool kInverse>
  __device__ __forceinline__ void second_stage(int item) const {
    const int bin = item / kC2, column = item % kC2;
    Value* place = shared_ + bin * kR2 * kPitch + column;
    Value v[kR2][kC1], row_twiddles[kR2], column_twiddles[kC1];
#pragma unroll
    for (int r = 0; r < kR2; ++r) {
      const int turn = r * (4 * bin - 1);
      row_twiddles[r] = kRoots<4 * kRows>.values[turn < 0 ? turn + 4 * kRows : turn];
#pragma unroll
      for (int c = 0; c < kC1; ++c) v[r][c] = place[r * kPitch + c * kC2];
    }
#pragma unroll
    for (int c = 1; c < kC1; ++c) column_twiddles[c] = kRoots<kColumns>.values[c * column];

    const auto down_columns = [&] {
#pragma unroll
      for (int c = 0; c < kC1; ++c) {
        Value line[kR2];
#pragma unroll
        for (int r = 0; r < kR2; ++r) line[r] = v[r][c];
        kInverse ? gpu_fft::inverse_butterfly(line) : twiddle<false>(line, row_twiddles);
        kInverse ? twiddle<true>(line, row_twiddles) : gpu_fft::butterfly(line);
#pragma unroll
        for (int r = 0; r < kR2; ++r) v[r][c] = line[r];
      }
    };
    if (!kInverse) down_columns();
#pragma unroll
    for (int r = 0; r < kR2; ++r) {
      kInverse ? twiddle<true>(v[r], column_twiddles) : gpu_fft::butterfly(v[r]);
      kInverse ? gpu_fft::inverse_butterfly(v[r]) : twiddle<false>(v[r], column_twiddles);
    }
    if (kInverse) down_columns();
#pragma unroll
    for (int r = 0; r < kR2; ++r) {
#pragma unroll
      for (int c = 0; c < kC1; ++c) place[r * kPitch + c * kC2] = v[r][c];
    }
  }

  template <bool kConjugate, int N>
  static __device__ __forceinline__ void twiddle(Value (&v)[N], const Value (&factors)[N]) {
#pragma unroll
    for (int i = 1; i < N; ++i) v[i] = v[i] * (kConjugate ? conj(factors[i]) : factors[i]);
  }

  // The last stage, the product and the way back through that stage, without leaving registers.
  // A spectrum is stored in the order in which the threads meet it.
  __device__ __forceinline__ void multiply(float4* spectrum, int item) const {
    constexpr int kItems = kRows * kC1;
    float4* place = reinterpret_cast<float4*>(shared_ + item % kRows * kPitch + item / kRows * kC2);
    const auto pair = [](const Value* v) { return float4{v[0].re, v[0].im, v[1].re, v[1].im}; };
    Value v[kC2];
    float4 factors[kC2 / 2];
    if (!params_.transforms_filters) {
#pragma unroll
      for (int i = 0; i < kC2 / 2; ++i) factors[i] = __ldcg(spectrum + i * kItems + item);
    }
#pragma unroll
    for (int i = 0; i < kC2; i += 2) {
      const float4 two = place[i / 2];
      v[i] = Value{two.x, two.y};
      v[i + 1] = Value{two.z, two.w};
    }
    gpu_fft::butterfly(v);
    if (params_.transforms_filters) {
#pragma unroll
      for (Value& bin : v) bin = bin * (1.0f / kPoints);
#pragma unroll
      for (int i = 0; i < kC2; i += 2) spectrum[i / 2 * kItems + item] = pair(v + i);
      return;
    }
#pragma unroll
    for (int i = 0; i < kC2; i += 2) {
      v[i] = v[i] * Value{factors[i / 2].x, factors[i / 2].y};
      v[i + 1] = v[i + 1] * Value{factors[i / 2].z, factors[i / 2].w};
    }
    gpu_fft::inverse_butterfly(v);
#pragma unroll
    for (int i = 0; i < kC2; i += 2) place[i / 2] = pair(v + i);
  }

  const TileParams& params_;
  const Problem& problem_;
  Value* shared_;
};

}  // namespace jaxplug::convolve_2d
