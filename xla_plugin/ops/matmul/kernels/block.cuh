// The roles in a block of a tiled product.
//
// The grid is persistent, one block a multiprocessor. In a block, the planner warp queues tiles,
// one or two loader threads fill a ring of stages by TMA, and two consumer warpgroups each multiply
// half of a tile's rows. Blocks of a cluster work on neighbouring tiles, and each loads a part of
// the operands that they have in common for all of them.
#pragma once

#include "xla_plugin/ops/matmul/kernels/loader.cuh"
#include "xla_plugin/ops/matmul/kernels/main_loop.cuh"
#include "xla_plugin/ops/matmul/kernels/planner.cuh"

namespace jaxplug::matmul {

inline constexpr int kWarpgroupRows = 64;

// Each consumer warp calls `consume(warp)`, with kConsumerRegisters a thread.
template <class A, class B, int kConsumerRegisters, class Shared, class Consume>
__device__ __forceinline__ void run_block(Shared& shared, const Maps& maps,
                                          const Parameters& parameters, Consume consume) {
  static_assert(sizeof(Shared) <= kSharedBytes, "the stages do not fit in shared memory");
  constexpr int kPlannerWarp = kConsumerWarps + kMaxLoaders;
  const int warp = uniform(threadIdx.x / kWarpSize);

  if (warp == kPlannerWarp && elect_one()) {
    prefetch_descriptor(&maps.a);
    prefetch_descriptor(&maps.b);
    const bool is_narrow = parameters.tiling.tile_n < Shared::kTileN;
    if (is_narrow) prefetch_descriptor(&maps.b_tail);
    if (parameters.a_edge.first >= 0) prefetch_descriptor(&maps.a_edge);
    if (parameters.b_edge.first >= 0) prefetch_descriptor(&maps.b_edge);
    prefetch_descriptor(&maps.result);
    if (is_narrow) prefetch_descriptor(&maps.result_tail);
  }
  if (warp < kConsumerWarps && elect_one())
    shared.init_barriers(warp, cluster_size(), parameters.tiling.loaders());
  // Without a cluster its barrier is __syncthreads(), which must not stand in several branches.
  const auto wait_for_barriers = [] {
    cluster_size() > 1 ? cluster_wait() : named_barrier_sync(1, kThreads);
  };
  if (cluster_size() > 1) cluster_arrive_relaxed();

  if (warp < kConsumerWarps) {
    claim_registers<kConsumerRegisters>();
    wait_for_barriers();
    consume(warp);
    return;
  }
  release_registers<registers_left(kConsumerRegisters)>();
  if (warp < kPlannerWarp) {
    Loader<Shared, A, B> loader(shared, maps, parameters);
    wait_for_barriers();
    if (warp - kConsumerWarps < parameters.tiling.loaders() && elect_one())
      loader.run(warp - kConsumerWarps);
  } else {
    wait_for_barriers();
    // For the merge kernel. This one never waits, so it must not be launched as a dependent.
    dependent_launch_trigger();
    if (warp == kPlannerWarp) Planner<Shared>(shared, maps, parameters).run();
  }
}

}  // namespace jaxplug::matmul
