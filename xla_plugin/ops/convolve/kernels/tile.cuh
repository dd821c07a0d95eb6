// The 16 x 16 x 16 points of a block, and the butterflies along its middle axis.
//
// A real row is folded: slots j and j + n make point j, and bin k is the sum of the points times
// exp(-2 pi i j (k - 1/4) / n). Products of such bins convolve the 2 n slots, with what wraps
// around negated, and a conjugate factor correlates instead. No step has to separate spectra.
#pragma once

#include "xla_plugin/ops/convolve/kernels/passes.h"
#include "xla_plugin/ops/fft/kernels/butterfly.h"

namespace jaxplug::convolution {

// Padded so that 16 threads reach different banks along either of the last two axes.
__device__ __forceinline__ constexpr int tile_index(int outer, int middle, int inner) {
  return (outer * 16 + middle) * 17 + inner;
}

template <int kStride>
__device__ __forceinline__ void read_tile(const Value* first, Value (&v)[16]) {
#pragma unroll
  for (int i = 0; i < 16; ++i) v[i] = first[i * kStride];
}

template <int kStride>
__device__ __forceinline__ void write_tile(Value* first, const Value (&v)[16]) {
#pragma unroll
  for (int i = 0; i < 16; ++i) first[i * kStride] = v[i];
}

inline constexpr int kOuterStride = 16 * 17, kMiddleStride = 17;

template <bool kConjugate>
__device__ __forceinline__ Value times(Value v, Value factor) {
  return v * (kConjugate ? conj(factor) : factor);
}

__device__ __forceinline__ Value load_constant(const Value* address) {
  const float2 value = __ldg(reinterpret_cast<const float2*>(address));
  return {value.x, value.y};
}

// Transforms R points from v[first] on.
template <int R, bool kInverse, int kStride = 1>
__device__ __forceinline__ void butterfly_at(int first, Value (&v)[16]) {
  Value part[R];
#pragma unroll
  for (int r = 0; r < R; ++r) part[r] = v[first + r * kStride];
  gpu_fft::butterfly(part);
#pragma unroll
  for (int r = 0; r < R; ++r) v[first + r * kStride] = part[kInverse ? (R - r) % R : r];
}

// The same at frequencies that are a quarter of a bin lower.
template <int R, bool kInverse, int kStride = 1>
__device__ __forceinline__ void folded_butterfly(int first, Value (&v)[16]) {
  if (kInverse) butterfly_at<R, true, kStride>(first, v);
#pragma unroll
  for (int r = 1; r < R; ++r) {
    Value& point = v[first + r * kStride];
    point = gpu_fft::rotate<4 * R>(point, kInverse ? r : 4 * R - r);
  }
  if (!kInverse) butterfly_at<R, false, kStride>(first, v);
}

template <int R, bool kInverse>
__device__ __forceinline__ void butterflies(Value (&v)[16]) {
#pragma unroll
  for (int first = 0; first < 16; first += R) butterfly_at<R, kInverse>(first, v);
}

// Calls body with 2, 4, 8 or 16 as a constant.
template <class Body>
__device__ __forceinline__ void with_radix(int log2_radix, Body body) {
  if (log2_radix == 4) return body(std::integral_constant<int, 16>{});
  if (log2_radix == 3) return body(std::integral_constant<int, 8>{});
  if (log2_radix == 2) return body(std::integral_constant<int, 4>{});
  if (log2_radix == 1) return body(std::integral_constant<int, 2>{});
}

}  // namespace jaxplug::convolution
