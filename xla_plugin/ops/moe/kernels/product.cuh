// The layer's products: the matrix kernels' ring of stages, with a gather before it and the layer's
// epilogues after.
//
// The grid is persistent, in clusters of two. In a block, two consumer warpgroups each multiply a
// panel of A's rows. One warp schedules the tiles and loads by TMA, and three may gather or finish.
#pragma once

#include "xla_plugin/ops/matmul/kernels/operand.cuh"
#include "xla_plugin/ops/moe/kernels/epilogues.cuh"
#include "xla_plugin/ops/moe/kernels/finishers.cuh"
#include "xla_plugin/ops/moe/kernels/loaders.cuh"

namespace jaxplug::moe {

// Where A comes from.
enum class Input {
  kRows,
  kTokens,            // each row is its token's
  kTransposedTokens,  // each step of the sum is
};

// `Work` is the finishers', if the rows are tokens.
template <DType kType, Input kInput, bool kBKContiguous, class Work = void>
struct Product {
  static constexpr bool kGathers = kInput != Input::kRows;
  static constexpr bool kSumsRows = kInput == Input::kTransposedTokens;
  static constexpr bool kFinishes = kInput == Input::kTokens;
  static constexpr int kGatherWarps = kFinishes ? 1 : kSumsRows ? kPanelsDown : 0;
  static constexpr int kFinisherWarps = kFinishes ? kPanelsDown : 0;
  using Epilogue = std::conditional_t<kFinishes, HandOver<kType>, StoreSums<kType, kSumsRows>>;
  using A = matmul::Operand<kTileM, !kSumsRows>;
  using B = matmul::Operand<kTileN, kBKContiguous>;

  __device__ static void run(uint8_t* shared_bytes, const Maps& maps, const ProductParameters& p) {
    Shared& shared = *reinterpret_cast<Shared*>(shared_bytes);
    const int warp = uniform(threadIdx.x / kWarpSize);
    const int role = warp - kConsumerWarps;

    if (role == 0 && elect_one()) {
      if (!kGathers) prefetch_descriptor(&maps.a);
      prefetch_descriptor(&maps.b);
      init_barriers(shared);
    }
    cluster_arrive_relaxed();
    cluster_wait();
    dependent_launch_trigger();
    dependent_launch_wait();

    if (role < 0) {
      claim_registers<kFinishes ? 176 : 216>();
      consume(shared, Epilogue(shared, maps, p, warp), warp);
      return;
    }
    release_registers<kFinishes ? 152 : 72>();
    if (role == 0) {
      const bool pairs_halves = std::is_same_v<Work, Activate<kType>> && p.nonlinearity.gated;
      Scheduler<kSumsRows>(shared, p).run(
          Loader<!kGathers, kBKContiguous, kSumsRows>(shared, maps, p.n, pairs_halves));
    } else if constexpr (kFinishes) {
      role == 1 ? gather_rows(shared, p) : finish_tiles<Work>(shared, p, role - 2);
    } else if (role <= kGatherWarps) {
      gather_steps(shared, p, role - 1);
    }
  }

  __device__ static void init_barriers(Shared& shared) {
    for (int i = 0; i < kStages; ++i) {
      shared.stage_full[i].init(1 + kGatherWarps * kWarpSize);
      // Multicast writes a stage in both blocks, so both must have released it.
      shared.stage_empty[i].init(kConsumerWarps * kClusterBlocks);
    }
    for (int i = 0; i < kQueuedTiles; ++i) {
      shared.tile_full[i].init(1);
      shared.tile_empty[i].init((kConsumerWarps + kGatherWarps + kFinisherWarps) * kWarpSize);
    }
    for (int i = 0; kFinishes && i < kConsumerWarps; ++i) {
      shared.half_given[i].init(kWarpSize);
      shared.half_taken[i].init(kWarpSize);
    }
    fence_barrier_init();
  }

  __device__ static void consume(Shared& shared, Epilogue epilogue, int warp) {
    const int panel = warp / 4;
    StagePosition position;
    TileReader reader(shared);
    for (Tile tile;;) {
      reader.next(tile);
      const int steps = uniform(tile.steps), row = tile.row + warp * kWarpRows;
      if (steps == kNoMoreTiles) break;
      if (uniform(panel >= tile.panels)) {
        // The other warpgroup gets the tensor cores to itself.
        flush(epilogue);
        for (int step = 0; step < steps; ++step, position.advance()) {
          shared.stage_full[position.stage].wait(position.parity);
          release(shared, position.stage);
        }
        continue;
      }
      Sums sums = {};
      if (!kSumsRows || steps > 0) multiply(sums, shared, panel, steps, position, epilogue);
      flush(epilogue);
      epilogue.accept(sums, tile, row);
    }
    flush(epilogue);
    tma_store_wait();
  }

  __device__ static void flush(Epilogue& epilogue) {
#pragma unroll 1
    while (epilogue.busy()) epilogue.advance();
  }

  __device__ static void multiply(Sums& sums, Shared& shared, int panel, int steps,
                                  StagePosition& position, Epilogue& epilogue) {
    constexpr auto kElement = kType == DType::kF16 ? ElementType::kFloat16 : ElementType::kBfloat16;
    int step = 0, in_flight = 0;
#pragma unroll 1
    do {
      const Shared::Stage& stage = shared.stages[position.stage];
      shared.stage_full[position.stage].wait(position.parity);
      if (kGathers) fence_async_proxy();
      wgmma_fence(sums);
#pragma unroll
      for (int slice = 0; slice < kTileK / matmul::kInstructionK; ++slice) {
        wgmma<kElement, kSumsRows, !kBKContiguous>(sums, A::descriptor(stage.a[panel], slice),
                                                   B::descriptor(stage.b[0], slice),
                                                   kSumsRows || slice > 0 || step > 0);
      }
      wgmma_commit();
      // This step stays in flight, and hides a part of the last tile's epilogue.
      wgmma_wait<1>(sums);
      if (step > 0) release(shared, in_flight);
      in_flight = position.stage;
      position.advance();
      if (epilogue.busy()) epilogue.advance();
    } while (++step < steps);
    wgmma_wait<0>(sums);
    release(shared, in_flight);
  }

  __device__ static void release(Shared& shared, int stage) {
    if (lane_index() < kClusterBlocks) remote_arrive(shared.stage_empty[stage], lane_index());
  }
};

}  // namespace jaxplug::moe

#define JAXPLUG_MOE_PRODUCT(name, type, input, ...)                                              \
  extern "C" __global__ void __launch_bounds__(matmul::kThreads, 1) name(                        \
      const __grid_constant__ Maps maps, const __grid_constant__ ProductParameters parameters) { \
    extern __shared__ __align__(1024) uint8_t bytes[];                                           \
    Product<type, Input::input, __VA_ARGS__>::run(bytes, maps, parameters);                      \
  }

// A name ends in _t if B is stored with the summed axis last, and otherwise in _n.
#define JAXPLUG_MOE_LAYOUTS(name, type, input, work)      \
  JAXPLUG_MOE_PRODUCT(name##_n, type, input, false, work) \
  JAXPLUG_MOE_PRODUCT(name##_t, type, input, true, work)

#define JAXPLUG_MOE_PRODUCTS(type)                                             \
  JAXPLUG_MOE_LAYOUTS(moe_hidden, type, kTokens, Activate<type>)               \
  JAXPLUG_MOE_LAYOUTS(moe_rows, type, kRows, void)                             \
  JAXPLUG_MOE_LAYOUTS(moe_hidden_gradient, type, kTokens, Backpropagate<type>) \
  JAXPLUG_MOE_PRODUCT(moe_weight_gradient_n, type, kTransposedTokens, false)
