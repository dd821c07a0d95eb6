// The device headers, and the few further instructions that the matrix kernels use.
//
// While wgmma runs, another warp's integer instruction takes about 5 cycles and costs the tensor
// cores nothing. A product with a 64-bit result, or the high half of one, stops them for 5 cycles.
// So the loops that run beside a main loop should avoid wide products and division.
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

// Two FP8 values as two of kType, which holds them exactly.
template <DType kType>
__device__ __forceinline__ uint32_t widen(DType format, uint16_t pair) {
  uint32_t halves = __byte_perm(pair, 0, 0x1404);  // e5m2 is the upper half of a float16
  if (format == DType::kE4M3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  if constexpr (kType == DType::kF16) return halves;
  const float2 values = unpack(DType::kF16, halves);
  return pack(kType, values.x, values.y);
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

// store_matrices(), with each of the four matrices transposed.
__device__ __forceinline__ void store_transposed_matrices(void* row, const uint32_t* values) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(row)), "r"(values[0]), "r"(values[1]), "r"(values[2]),
                 "r"(values[3])
               : "memory");
}

// The address, in the cluster's shared memory, of block `rank`'s counterpart of `pointer`.
__device__ __forceinline__ unsigned remote_address(const void* pointer, unsigned rank) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// remote_arrive() on the barrier at such an address, with no branch around it.
__device__ __forceinline__ void arrive_if(bool condition, unsigned address) {
  asm volatile(
      "{ .reg .pred p;\n"
      "  setp.ne.u32 p, %0, 0;\n"
      "  @p mbarrier.arrive.shared::cluster.b64 _, [%1]; }"
      :
      : "r"(int{condition}), "r"(address)
      : "memory");
}

// cluster_sync() that orders only accesses to shared memory, which spares it a trip to L2.
__device__ __forceinline__ void cluster_sync_shared() {
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  cluster_arrive_relaxed();
  cluster_wait();
}

// Leaves the kRowBytes at `line` undefined, which spares L2 writing them back to memory.
__device__ __forceinline__ void discard(const void* line) {
  asm volatile("discard.global.L2 [%0], %1;"
               :
               : "l"(__cvta_generic_to_global(line)), "n"(kRowBytes)
               : "memory");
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
