// The parts of the epilogue that work on single values.
#pragma once

#include "xla_plugin/ops/matmul/kernels/hardware.cuh"

namespace jaxplug::matmul {

__device__ __forceinline__ float load_one(DType type, const void* array, int64_t index) {
  if (type == DType::kF32) return static_cast<const float*>(array)[index];
  return unpack(type, static_cast<const uint16_t*>(array)[index]).x;
}

// Elements `index` and `index + 1` of an array. The index is even.
__device__ __forceinline__ float2 load_pair(DType type, const void* array, int64_t index) {
  if (type == DType::kF32) return static_cast<const float2*>(array)[index / 2];
  return unpack(type, static_cast<const uint32_t*>(array)[index / 2]);
}

__device__ __forceinline__ float4 load_four(DType type, const void* array, int64_t index) {
  const float2 low = load_pair(type, array, index), high = load_pair(type, array, index + 2);
  return {low.x, low.y, high.x, high.y};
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

// The same for pairs of rounded values.
template <DType kType, int kCount>
__device__ __forceinline__ void activate_pairs(Activation activation, uint32_t (&pairs)[kCount]) {
  float values[2 * kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float2 pair = unpack(kType, pairs[i]);
    values[2 * i] = pair.x;
    values[2 * i + 1] = pair.y;
  }
  activate<kType>(activation, values);
#pragma unroll
  for (int i = 0; i < kCount; ++i) pairs[i] = pack(kType, values[2 * i], values[2 * i + 1]);
}

__device__ __forceinline__ void add(float (&sums)[4], float4 terms) {
  sums[0] += terms.x;
  sums[1] += terms.y;
  sums[2] += terms.z;
  sums[3] += terms.w;
}

// The epilogue but for the bias, for four neighbouring sums, of which the first is element `index`
// of `result`.
__device__ __forceinline__ void finish_and_store(float (&sums)[4], const Epilogue& epilogue,
                                                 void* result, int64_t index) {
  activate<DType::kF32>(epilogue.activation, sums);
  if (epilogue.accumulate) add(sums, load_four(epilogue.type, result, index));
  if (epilogue.type == DType::kF32) {
    static_cast<float4*>(result)[index / 4] = {sums[0], sums[1], sums[2], sums[3]};
  } else {
    static_cast<uint2*>(result)[index / 4] = {pack(epilogue.type, sums[0], sums[1]),
                                              pack(epilogue.type, sums[2], sums[3])};
  }
}

}  // namespace jaxplug::matmul
