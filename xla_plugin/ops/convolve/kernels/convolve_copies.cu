// The passes with no transform: strided rows to the scratch and back, and sums of slices.
#include "xla_plugin/ops/convolve/kernels/samples.cuh"

namespace jaxplug::convolution {
namespace {

template <bool kGather>
__device__ __forceinline__ void copy_tile(const Staging& staging) {
  constexpr int kWarps = kThreads / 32;
  __shared__ float tile[kCopyRows][kCopySlots + 1];
  const uint32_t groups = (staging.filters.count * staging.examples.count - 1) / kCopyRows + 1;
  const int first_row = blockIdx.x % groups * kCopyRows;
  const int first_slot = blockIdx.x / groups * kCopySlots;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

  // In the array a lane takes a row, and in the scratch a warp does.
  const Run strided(staging.array, locate(staging, staging.array, first_row + lane),
                    first_slot + warp, 3);
  const Row dense = locate(staging, staging.scratch, first_row + lane);
  const auto dense_run = [&](int row) {
    const Row taken{__shfl_sync(~0u, dense.offset, row), __shfl_sync(~0u, dense.begin, row),
                    __shfl_sync(~0u, dense.end, row)};
    return Run(staging.scratch, taken, first_slot + lane, 5);
  };
  float across[kCopySlots / kWarps], along[kCopySlots / 32];

  if (kGather) {
    load(strided, staging.array.dtype, across);
#pragma unroll
    for (int i = 0; i < kCopySlots / kWarps; ++i) tile[lane][warp + i * kWarps] = across[i];
    __syncthreads();
  }
#pragma unroll
  for (int j = 0; j < kCopyRows / kWarps; ++j) {
    const int row = warp + j * kWarps;
    if (!kGather) load(dense_run(row), staging.scratch.dtype, along);
#pragma unroll
    for (int i = 0; i < kCopySlots / 32; ++i) {
      float& sample = tile[row][lane + i * 32];
      kGather ? along[i] = sample : sample = along[i];
    }
    if (kGather) store(dense_run(row), staging.scratch.dtype, along);
  }
  if (!kGather) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCopySlots / kWarps; ++i) across[i] = tile[lane][warp + i * kWarps];
    store(strided, staging.array.dtype, across);
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads, 4)
    convolve_gather(const __grid_constant__ Staging staging) {
  copy_tile<true>(staging);
}

extern "C" __global__ void __launch_bounds__(kThreads, 5)
    convolve_scatter(const __grid_constant__ Staging staging) {
  copy_tile<false>(staging);
}

// The order of the additions is fixed, so every run gives the same bits.
extern "C" __global__ void convolve_sum(const __grid_constant__ SumPass pass) {
  constexpr int kWidth = SumPass::kWidth, kHeight = SumPass::kHeight;
  __shared__ float sums[kHeight][kWidth];
  const uint32_t tiles = (pass.width - 1) / kWidth + 1;
  const int64_t filter = blockIdx.x / tiles;
  const int lane = threadIdx.x % kWidth, part = threadIdx.x / kWidth;
  const int column = blockIdx.x % tiles * kWidth + lane;
  const float* terms = pass.terms + filter * pass.slices * pass.pitch + column;
  float sum = 0;
  if (column < pass.width) {
#pragma unroll 16
    for (int s = part; s < pass.slices; s += kHeight) sum += terms[int64_t{s} * pass.pitch];
  }
  sums[part][lane] = sum;
  __syncthreads();
  if (part > 0 || column >= pass.width) return;
  for (int other = 1; other < kHeight; ++other) sum += sums[other][lane];
  float& total = pass.totals[filter * pass.pitch + column];
  total = pass.accumulate ? total + sum : sum;
}

}  // namespace jaxplug::convolution
