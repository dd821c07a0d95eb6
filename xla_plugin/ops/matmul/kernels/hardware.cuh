// The device headers, and the few further instructions that the matrix kernels use.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <jaxplug/tma.cuh>
#include <jaxplug/wgmma.cuh>

#include "xla_plugin/ops/matmul/kernels/params.h"

namespace jaxplug::matmul {

__device__ __forceinline__ uint32_t pack(DType type, float first, float second) {
  if (type == DType::kF16) {
    const __half2_raw pair = __floats2half2_rn(first, second);
    return reinterpret_cast<const uint32_t&>(pair);
  }
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
  return reinterpret_cast<const uint32_t&>(pair);
}

__device__ __forceinline__ float2 unpack(DType type, uint32_t pair) {
  if (type == DType::kF16) return __half22float2(reinterpret_cast<const __half2&>(pair));
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

// 1 / (1 + 2^x)
__device__ __forceinline__ float falling_sigmoid(float x) {
  float power, result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1 + power));
  return result;
}

// Good to 11 bits.
__device__ __forceinline__ float rough_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Keeps the compiler from merging reads of registers into an indexed read of local memory.
__device__ __forceinline__ uint32_t opaque(uint32_t x) {
  asm volatile("" : "+r"(x));
  return x;
}

__device__ __forceinline__ float opaque(float x) {
  asm volatile("" : "+f"(x));
  return x;
}

}  // namespace jaxplug::matmul
