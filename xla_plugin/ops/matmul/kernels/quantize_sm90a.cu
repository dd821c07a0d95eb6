// Quantizes in one pass: a team of threads holds a block in registers while it finds the scale.
#include <cfloat>

#include "xla_plugin/ops/matmul/kernels/hardware.cuh"
#include "xla_plugin/ops/matmul/kernels/quantize.h"

namespace jaxplug::matmul {

template <DType kType>
struct alignas(16) Vector {
  uint32_t words[kQuantizeWidth * size_of(kType) / 4];

  __device__ float2 pair(int i) const {
    if constexpr (kType != DType::kF32)
      return unpack(kType, words[i]);
    else
      return {__uint_as_float(words[2 * i]), __uint_as_float(words[2 * i + 1])};
  }
};

// An infinity becomes NaN, which fmaxf ignores.
__device__ __forceinline__ float larger_finite(float largest, float x) {
  return fmaxf(largest, fabsf(fmaf(x, 0, x)));
}

__device__ __forceinline__ float team_maximum(float x, unsigned threads) {
  __shared__ float of_warp[kMaxQuantizeThreads / 32];
  if (threads < 32) {
    for (unsigned distance = threads / 2; distance > 0; distance /= 2) {
      x = fmaxf(x, __shfl_xor_sync(~0u, x, distance));
    }
    return x;
  }
  // Positive floats are ordered as their bits are.
  const auto over_warp = [](float x) {
    return __uint_as_float(__reduce_max_sync(~0u, __float_as_uint(x)));
  };
  x = over_warp(x);
  if (threads == 32) return x;
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
  __syncthreads();
  const unsigned warps = threads / 32;
  return over_warp(of_warp[(threadIdx.x / 32 & -warps) + (threadIdx.x & (warps - 1))]);
}

// x / scale, rounded as a division is, and NaN for an infinite x.
__device__ __forceinline__ float divide(float x, float scale, float reciprocal) {
  const float estimate = x * reciprocal;
  return fmaf(-fmaf(estimate, scale, -x), reciprocal, estimate);
}

__device__ __forceinline__ uint32_t pack_fp8(DType type, float first, float second) {
  uint16_t pair;
  if (type == DType::kE4M3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  }
  return pair;
}

template <DType kTarget, DType kType>
__device__ __forceinline__ uint2 round_vector(const Vector<kType>& vector, float scale,
                                              float reciprocal) {
  uint32_t pairs[kQuantizeWidth / 2];
#pragma unroll
  for (int i = 0; i < kQuantizeWidth / 2; ++i) {
    const float2 x = vector.pair(i);
    pairs[i] = pack_fp8(kTarget, divide(x.x, scale, reciprocal), divide(x.y, scale, reciprocal));
  }
  return {pairs[0] | pairs[1] << 16, pairs[2] | pairs[3] << 16};
}

template <DType kType>
__device__ __forceinline__ void quantize(const QuantizeParameters& p) {
  const unsigned team = 1 << p.team_shift, member = threadIdx.x & (team - 1);
  const unsigned block = blockIdx.x * (blockDim.x >> p.team_shift) + (threadIdx.x >> p.team_shift);
  const unsigned band = block / p.blocks_across, matrix = band / p.blocks_down;
  const unsigned top = (band - matrix * p.blocks_down) * p.block_rows;
  const unsigned left = (block - band * p.blocks_across) * p.block_width;
  const unsigned rows = block < p.blocks ? min(p.block_rows, p.rows - top) : 0;
  const unsigned width = min(p.block_width, p.width - left);
  const uint64_t corner = (uint64_t{matrix} * p.rows + top) * p.width + left;

  constexpr uint64_t kOutside = UINT64_MAX;
  uint64_t places[kQuantizeVectors];
  Vector<kType> vectors[kQuantizeVectors] = {};
#pragma unroll
  for (int i = 0; i < kQuantizeVectors; ++i) {
    const unsigned index = member + i * team, row = p.block_rows == 1 ? 0 : index / p.block_width;
    const unsigned column = index - row * p.block_width;
    places[i] = row < rows && column < width ? corner + uint64_t{row} * p.width + column : kOutside;
    if (places[i] != kOutside) vectors[i] = static_cast<const Vector<kType>*>(p.x)[places[i]];
  }
  float largest = 0;
#pragma unroll
  for (const Vector<kType>& vector : vectors) {
#pragma unroll
    for (int i = 0; i < kQuantizeWidth / 2; ++i) {
      largest = larger_finite(larger_finite(largest, vector.pair(i).x), vector.pair(i).y);
    }
  }
  const bool is_e4m3 = p.type == DType::kE4M3;
  const float scale =
      fmaxf(team_maximum(largest, team) * (is_e4m3 ? 1.f / 448 : 1.f / 57344), FLT_MIN);
  if (member == 0 && rows > 0) p.scales[block] = scale;
  const float reciprocal = 1 / scale;
#pragma unroll
  for (int i = 0; i < kQuantizeVectors; ++i) {
    if (places[i] == kOutside) continue;
    static_cast<uint2*>(p.values)[places[i]] =
        is_e4m3 ? round_vector<DType::kE4M3>(vectors[i], scale, reciprocal)
                : round_vector<DType::kE5M2>(vectors[i], scale, reciprocal);
  }
}

#define JAXPLUG_QUANTIZE(name, type)                                \
  extern "C" __global__ void __launch_bounds__(kMaxQuantizeThreads) \
      name(const __grid_constant__ QuantizeParameters p) {          \
    quantize<DType::type>(p);                                       \
  }

JAXPLUG_QUANTIZE(quantize_bf16, kBF16)
JAXPLUG_QUANTIZE(quantize_f16, kF16)
JAXPLUG_QUANTIZE(quantize_f32, kF32)

}  // namespace jaxplug::matmul
