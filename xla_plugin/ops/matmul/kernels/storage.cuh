// A block's shared memory, through which its planner, loaders and consumers talk.
#pragma once

#include "xla_plugin/ops/matmul/kernels/hardware.cuh"

namespace jaxplug::matmul {

inline constexpr int kWarpSize = 32;
inline constexpr int kConsumerWarps = kTileM / kWarpRows;
inline constexpr int kQueuedTiles = 2;
inline constexpr int kStoreBuffers = 2;

using Maps = TensorMaps<TensorMap>;

// One piece of work for a block.
struct Tile {
  int row, column;  // of the first result
  int tail_column;  // where the last panel begins
  int row_end;      // results from this row on are not wanted
  int k_begin;
  int steps;  // of the sum, a stage each; kNoMoreTiles ends the queue
  int a_matrix, b_matrix, result_matrix;
  bool is_last;  // known only if there are no groups
  // Tensor maps that end where the group does, if the tile crosses that edge.
  const TensorMap *last_step_a, *last_step_b, *result_map;
};

inline constexpr int kNoMoreTiles = -1;

// One warp's rows of results on their way out.
using StoreBuffer = uint8_t[kWarpRows * kRowBytes];

template <int kN, int kK = kTileK>
struct Storage {
  static constexpr int kTileN = kN, kStepK = kK;

  struct Stage {
    uint8_t a[kTileM * kRowBytes];
    uint8_t b[kTileN * kRowBytes];
  };
  static constexpr int kStages = 192 * 1024 / sizeof(Stage);

  Stage stages[kStages];
  StoreBuffer store_buffers[kConsumerWarps][kStoreBuffers];
  TensorMapDraft draft;
  float2 bias[kQueuedTiles][kTileN / 2];
  Tile tiles[kQueuedTiles];
  Mbarrier stage_full[kStages], stage_empty[kStages];
  Mbarrier tile_full[kQueuedTiles], tile_empty[kQueuedTiles];
  Mbarrier leader_done;  // the first warpgroup has started its last step

  // Each consumer warp takes a share.
  __device__ void init_barriers(int warp, int cluster_blocks, int loaders) {
    static_assert(kStages <= kConsumerWarps);
    if (warp < kStages) {
      stage_full[warp].init(1);
      // Multicast writes a stage in other blocks too, so all of them must have released it.
      stage_empty[warp].init(kConsumerWarps * cluster_blocks);
    }
    if (warp < kQueuedTiles) {
      tile_full[warp].init(kWarpSize);
      tile_empty[warp].init(kConsumerWarps * kWarpSize + loaders);
    }
    if (warp == kConsumerWarps - 1) leader_done.init(kConsumerWarps / 2 * kWarpSize);
    fence_barrier_init();
  }
};

// What each thread of a block's third warpgroup keeps, if those of the two consumers take so many.
constexpr int registers_left(int consumer_registers) {
  constexpr int kLaunchRegisters = 168;
  return 3 * kLaunchRegisters - 2 * consumer_registers;
}

// RingPosition::advance(), up to kStages times. A thread that skipped more could mistake a phase.
template <int kStages>
__device__ __forceinline__ void skip_stages(RingPosition<kStages>& position, int count) {
  position.stage += count;
  if (position.stage < kStages) return;
  position.stage -= kStages;
  position.parity ^= 1;
}

// RingPosition, for a number of stages that the host chooses.
struct DynamicRingPosition {
  int stage = 0, parity = 0;

  // By no more than `stages`.
  __device__ void advance(int stages, int count = 1) {
    stage += count;
    if (stage >= stages) stage -= stages, parity ^= 1;
  }
};

__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarpSize; }

__device__ __forceinline__ int quotient(int x, int power_of_two) {
  return x >> (__ffs(power_of_two) - 1);
}

// Tells the compiler that every lane has the same value, so that it can use uniform registers.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(~0u, value, 0); }

}  // namespace jaxplug::matmul
