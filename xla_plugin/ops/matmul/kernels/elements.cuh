// The parts of the epilogue that work on single values.
#pragma once

#include "xla_plugin/ops/matmul/kernels/hardware.cuh"

namespace jaxplug::matmul {

// Elements `index` and `index + 1` of an array. The index is even.
__device__ __forceinline__ float2 load_pair(DType type, const void* array, int64_t index) {
  if (type == DType::kF32) return static_cast<const float2*>(array)[index / 2];
  return unpack(type, static_cast<const uint32_t*>(array)[index / 2]);
}

// x (1 + tanh(u)) / 2, which is x sigmoid(2 u), as exactly as a result of kType needs.
template <DType kType>
__device__ __forceinline__ float gate(float x, float u) {
  constexpr float kLog2E = 1.4426950409f;
  return x *
         (kType == DType::kF32 ? falling_sigmoid(-2 * kLog2E * u) : 0.5f + 0.5f * rough_tanh(u));
}

template <DType kType, int kCount>
__device__ __forceinline__ void activate(Activation activation, float (&values)[kCount]) {
  if (activation == Activation::kRelu) {
#pragma unroll
    for (float& x : values) x = x < 0 ? 0 : x;  // unlike fmaxf, this keeps NaN
  } else if (activation == Activation::kGelu) {
    constexpr float kLinear = 0.7978845608f, kCubic = kLinear * 0.044715f;  // sqrt(2 / pi)
#pragma unroll
    for (float& x : values) x = gate<kType>(x, x * (kLinear + kCubic * (x * x)));
  } else if (activation == Activation::kSilu) {
#pragma unroll
    for (float& x : values) x = gate<kType>(x, 0.5f * x);
  }
}

__device__ __forceinline__ void add(float (&sums)[4], float4 terms) {
  sums[0] += terms.x;
  sums[1] += terms.y;
  sums[2] += terms.z;
  sums[3] += terms.w;
}

// The whole epilogue for four neighbouring sums, of which the first is element `index` of `result`.
__device__ __forceinline__ void finish_and_store(float (&sums)[4], const Epilogue& epilogue,
                                                 int64_t bias_index, void* result, int64_t index) {
  const auto load = [](DType type, const void* array, int64_t first) {
    const float2 low = load_pair(type, array, first), high = load_pair(type, array, first + 2);
    return float4{low.x, low.y, high.x, high.y};
  };
  if (epilogue.bias) add(sums, load(epilogue.bias_type, epilogue.bias, bias_index));
  activate<DType::kF32>(epilogue.activation, sums);
  if (epilogue.accumulate) add(sums, load(epilogue.type, result, index));
  if (epilogue.type == DType::kF32) {
    static_cast<float4*>(result)[index / 4] = {sums[0], sums[1], sums[2], sums[3]};
  } else {
    static_cast<uint2*>(result)[index / 4] = {pack(epilogue.type, sums[0], sums[1]),
                                              pack(epilogue.type, sums[2], sums[3])};
  }
}

}  // namespace jaxplug::matmul
