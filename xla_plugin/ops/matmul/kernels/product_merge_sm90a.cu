// Adds up the parts of a split sum, always in the same order, and applies the epilogue.
#include "xla_plugin/ops/matmul/kernels/elements.cuh"

namespace jaxplug::matmul {

extern "C" __global__ void __launch_bounds__(kMergeThreads)
    product_merge(const __grid_constant__ MergeParameters p) {
  const Epilogue& epilogue = p.epilogue;
  const int size = p.batch * p.m * p.n;  // small, or the sum would not have been split
  const int first = (blockIdx.x * kMergeThreads + threadIdx.x) * kMergeWidth;
  const int bias_index = epilogue.bias_batch.entry(first / (p.m * p.n)) * p.n + first % p.n;
  dependent_launch_wait();
  if (first >= size) return;

  float sums[kMergeWidth] = {};
#pragma unroll 4
  for (int split = 0; split < p.splits; ++split) {
    add(sums, *reinterpret_cast<const float4*>(p.parts + split * size + first));
  }
  if (epilogue.bias) add(sums, load_four(epilogue.bias_type, epilogue.bias, bias_index));
  finish_and_store(sums, epilogue, p.result, first);
}

}  // namespace jaxplug::matmul
