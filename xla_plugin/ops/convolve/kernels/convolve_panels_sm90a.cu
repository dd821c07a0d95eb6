// Convolves strided float32 rows whose upper halves are padding, as causal ones are, in one pass.
//
// A panel is the neighbouring rows that fill eight tiles, and so whole sectors. It waits in shared
// memory while the block's two halves take its tiles, in four rounds. That leaves no room for the
// filters' spectra, so a first launch writes those to the scratch.
#include <jaxplug/shared.cuh>

#include "xla_plugin/ops/convolve/kernels/row_transform.cuh"
#include "xla_plugin/ops/convolve/kernels/samples.cuh"

namespace jaxplug::convolution {
namespace {

struct HalfBlock {
  static __device__ __forceinline__ void synchronize() {
    named_barrier_sync(1 + threadIdx.y, kThreads);
  }
};

struct PanelMemory {
  Value tiles[2][kPaddedTilePoints];
  Value weights[2][8 * 16];
  float panel[kPanelTiles * kTilePoints];
};
static_assert(sizeof(PanelMemory) == kPanelSharedBytes);

struct Task {
  int panel, example;
};

template <bool kMakesSpectra>
class Panels {
 public:
  __device__ __forceinline__ Panels(const PanelPass& pass, PanelMemory& memory)
      : pass_(pass),
        log2_team_(pass.rows.log2_team),
        log2_quads_(9 - log2_team_),
        panel_(memory.panel),
        landing_(reinterpret_cast<float4*>(memory.tiles) + thread()),
        transform_(pass.rows, 0, memory.tiles[threadIdx.y], memory.weights[threadIdx.y]) {}

  __device__ __forceinline__ void run() const {
    constexpr int kRounds = kPanelTiles / 2;
    const Role source = kMakesSpectra ? kFilter : kInput;
    const int blocks = gridDim.x;
    stagger();
    Run<int> next = find(source, blockIdx.x);
    for (int number = blockIdx.x;; number += blocks) {
      replace(next, find(kOutput, number - blocks));
      if (number >= pass_.tasks) return;
      __syncthreads();
#pragma unroll 1
      for (int round = 0; round < kRounds; ++round) {
        if (round == kRounds - 1) {
          next = find(source, number + blocks);
          prefetch(next, task(number + blocks));
        }
        convolve(task(number).panel, 2 * round + threadIdx.y);
      }
    }
  }

 private:
  __device__ __forceinline__ int thread() const { return threadIdx.y * kThreads + threadIdx.x; }
  __device__ __forceinline__ int quad() const { return thread() & ((1 << log2_quads_) - 1); }

  __device__ __forceinline__ int row_offset(int row) const {
    const int log2_teams = 8 - log2_team_;
    return (row >> log2_teams) * kTilePoints + ((row & ((1 << log2_teams) - 1)) << log2_team_);
  }

  // A member's samples lie kThreads apart. A rotation gives each quad banks of its own.
  __device__ __forceinline__ float* place(int row, int member) const {
    const int rotated = (member + (row / 4 * 32 >> log2_quads_)) & ((1 << log2_team_) - 1);
    return panel_ + row_offset(row) + rotated;
  }

  // Blocks that run together share cache lines, and then filters.
  __device__ __forceinline__ Task task(uint32_t number) const {
    const auto [rest, example] = pass_.examples.divide(number >> pass_.log2_abreast);
    const int within = number & ((1 << pass_.log2_abreast) - 1);
    return {static_cast<int>(rest << pass_.log2_abreast) + within, static_cast<int>(example)};
  }

  // A thread moves four rows' samples for one member of a team.
  __device__ __forceinline__ Run<int> find(Role role, int number) const {
    const Rows& rows = pass_.rows.rows[role];
    const auto [panel, example] = task(number);
    const Row row = locate(pass_.rows, rows, ((panel << log2_quads_) + quad()) * 4, example,
                           number >= 0 && number < pass_.tasks);
    return {rows, row, thread() >> log2_quads_, log2_team_};
  }

  // Nothing is computed while one panel replaces another, and that takes longest if all blocks do
  // it at once. So they start at different times.
  __device__ __forceinline__ void stagger() const {
    const int64_t start = clock64(), delay = blockIdx.x / 8 * pass_.stagger_cycles;
    while (clock64() - start < delay) {
    }
  }

  // The blocks abreast share out the samples, and each fetches whole lines for all of them.
  __device__ __forceinline__ void prefetch(Run<int> run, Task task) const {
    if (quad() != 0) return;
    const int abreast = 1 << pass_.log2_abreast, within = task.panel & (abreast - 1);
    const int bytes = 16 << log2_quads_;
    for (int i = within; i < 16; i += abreast) {
      if (~run.mask >> i & 1) continue;
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                   :
                   : "l"(run.address + int64_t{i} * run.step - within * bytes),
                     "r"(bytes * abreast));
    }
  }

  // Starts eight loads. A plain one would hold a whole line of the L1 cache for its one sector, and
  // this kernel leaves few lines. These bypass it, and land in the tiles, which are idle.
  __device__ __forceinline__ void fetch(Run<int> run, int first) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const bool exists = run.mask >> (first + i) & 1;
      const void* source = exists ? &run.at<float4>(first + i) : pass_.spectra;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                   :
                   : "r"(shared_address(landing_ + i * 2 * kThreads)), "l"(source),
                     "r"(exists ? 16 : 0)
                   : "memory");
    }
  }

  __device__ __forceinline__ void collect(int first, float4 (&samples)[16]) const {
    asm volatile("cp.async.wait_all;" ::: "memory");
#pragma unroll
    for (int i = 0; i < 8; ++i) samples[first + i] = landing_[i * 2 * kThreads];
  }

  // Stores the results that the panel holds, and puts the next samples in their places.
  __device__ __forceinline__ void replace(Run<int> next, Run<int> results) const {
    __syncthreads();
    float* first = place(4 * quad(), thread() >> log2_quads_);
    const auto at = [&](int i, int row) -> float& { return first[row_offset(row) + i * kThreads]; };
    float4 samples[16];
#pragma unroll
    for (int half = 0; half < 16; half += 8) {
      fetch(next, half);
#pragma unroll
      for (int i = half; i < half + 8; ++i) {
        if (kMakesSpectra || ~results.mask >> i & 1) continue;
        results.at<float4>(i) = {at(i, 0), at(i, 1), at(i, 2), at(i, 3)};
      }
      collect(half, samples);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      at(i, 0) = samples[i].x, at(i, 1) = samples[i].y;
      at(i, 2) = samples[i].z, at(i, 3) = samples[i].w;
    }
  }

  __device__ __forceinline__ void convolve(int panel, int tile) const {
    Spectrum& spectrum = static_cast<Spectrum*>(pass_.spectra)[int64_t{panel} * kPanelTiles + tile];
    __builtin_assume(__isGlobal(&spectrum));
    Value v[16], filter[16];
#pragma unroll
    for (int i = 0; i < 8 && !kMakesSpectra; ++i) {
      const float4 pair = __ldcg(&spectrum.pairs[i][threadIdx.x]);
      filter[2 * i] = {pair.x, pair.y}, filter[2 * i + 1] = {pair.z, pair.w};
    }
    const int row = (tile * kThreads + threadIdx.x) >> log2_team_;
    float* own = place(row, threadIdx.x & ((1 << log2_team_) - 1));
#pragma unroll
    for (int i = 0; i < 16; ++i) v[i] = {own[i * kThreads], 0};
    transform_.template forward<true>(v, !kMakesSpectra);
    if constexpr (kMakesSpectra) {
      spectrum.write(v, __frcp_rn(16 << log2_team_));
    } else {
#pragma unroll
      for (int i = 0; i < 16; ++i) v[i] = v[i] * filter[i];
      transform_.inverse(v);
#pragma unroll
      for (int i = 0; i < 16; ++i) own[i * kThreads] = v[i].re;
    }
  }

  const PanelPass& pass_;
  int log2_team_, log2_quads_;  // A quad is four rows.
  float* panel_;
  float4* landing_;  // In the tiles, for eight of this thread's loads.
  RowTransform<HalfBlock> transform_;
};

}  // namespace

extern "C" __global__ void __launch_bounds__(2 * kThreads, 1)
    convolve_panel_spectra(const __grid_constant__ PanelPass pass) {
  Panels<true>(pass, dynamic_shared<PanelMemory>()).run();
}

extern "C" __global__ void __launch_bounds__(2 * kThreads, 1)
    convolve_panels(const __grid_constant__ PanelPass pass) {
  Panels<false>(pass, dynamic_shared<PanelMemory>()).run();
}

}  // namespace jaxplug::convolution
