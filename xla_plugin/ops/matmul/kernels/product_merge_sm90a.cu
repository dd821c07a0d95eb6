// Adds up the parts of a split sum, always in the same order, and applies the epilogue.
#include "xla_plugin/ops/matmul/kernels/elements.cuh"

namespace jaxplug::matmul {

// Nobody reads the parts again, and to write them back to memory would take longer than this kernel
// does. So the lanes that have read a line discard it, if no line holds some of two parts.
__device__ __forceinline__ void discard_parts(const MergeParameters& p, int size, int first) {
  constexpr int kLineValues = kRowBytes / sizeof(float), kLineLanes = kLineValues / kMergeWidth;
  if (size % kLineValues != 0) return;
  __syncwarp();
#pragma unroll 1
  for (int split = threadIdx.x % kLineLanes; split < p.splits; split += kLineLanes) {
    discard(p.parts + split * size + first / kLineValues * kLineValues);
  }
}

// Without the second bound, ptxas would save registers by waiting for some loads before the others.
extern "C" __global__ void __launch_bounds__(kMergeThreads, 2)
    product_merge(const __grid_constant__ MergeParameters p) {
  constexpr int kAtOnce = 8;
  const Epilogue& epilogue = p.epilogue;
  const int size = p.batch * p.m * p.n;  // small, or the sum would not have been split
  const int first = (blockIdx.x * kMergeThreads + threadIdx.x) * kMergeWidth;
  const int bias_index = epilogue.bias_batch.entry(first / (p.m * p.n)) * p.n + first % p.n;
  dependent_launch_wait();
  if (first >= size) return;

  float sums[kMergeWidth] = {};
#pragma unroll 1
  for (int split = 0; split < p.splits; split += kAtOnce) {
    float4 terms[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (split + i >= p.splits) continue;
      terms[i] = *reinterpret_cast<const float4*>(p.parts + (split + i) * size + first);
    }
#pragma unroll
    for (const float4& term : terms) add(sums, term);
  }
  discard_parts(p, size, first);
  if (epilogue.bias) add(sums, load_four(epilogue.bias_type, epilogue.bias, bias_index));
  finish_and_store(sums, epilogue, p.result, first);
}

}  // namespace jaxplug::matmul
