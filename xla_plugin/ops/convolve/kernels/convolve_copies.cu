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

  // In the array eight threads take a row, and in the scratch a warp does.
  const int abreast = 1 << staging.log2_abreast, rest = threadIdx.x >> staging.log2_abreast;
  const int own_row = rest / kWarps * abreast + (threadIdx.x & (abreast - 1)), slot = rest % kWarps;
  const Run<int64_t> strided(staging.array, locate(staging, staging.array, first_row + own_row),
                             first_slot + slot, 3);
  const Row dense = locate(staging, staging.scratch, first_row + lane);
  const auto dense_run = [&](int row) {
    const Row taken{__shfl_sync(~0u, dense.offset, row), __shfl_sync(~0u, dense.begin, row),
                    __shfl_sync(~0u, dense.end, row)};
    return Run<int64_t>(staging.scratch, taken, first_slot + lane, 5);
  };
  float across[kCopySlots / kWarps], along[kCopySlots / 32];

  if (kGather) {
    load(strided, staging.array.dtype, across);
#pragma unroll
    for (int i = 0; i < kCopySlots / kWarps; ++i) tile[own_row][slot + i * kWarps] = across[i];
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
    for (int i = 0; i < kCopySlots / kWarps; ++i) across[i] = tile[own_row][slot + i * kWarps];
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
  __shared__ float sums[kThreads];
  const int columns = kThreads >> pass.log2_parts;
  const uint32_t tiles = (pass.width - 1) / columns + 1;
  const int64_t filter = blockIdx.x / tiles;
  const int part = threadIdx.x / columns;
  const int column = blockIdx.x % tiles * columns + threadIdx.x % columns;
  const float* terms = pass.terms + filter * pass.slices * pass.pitch + column;
  float sum = 0;
  if (column < pass.width) {
#pragma unroll 8
    for (int s = part; s < pass.slices; s += 1 << pass.log2_parts) {
      sum += terms[int64_t{s} * pass.pitch];
    }
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (part > 0 || column >= pass.width) return;
  for (int other = columns; other < kThreads; other += columns) sum += sums[threadIdx.x + other];
  float& total = pass.totals[filter * pass.pitch + column];
  total = pass.accumulate ? total + sum : sum;
}

}  // namespace jaxplug::convolution
