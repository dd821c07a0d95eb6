// The consumers of the 16-bit products, dense or grouped. block.cuh has the roles around them.
#pragma once

#include "xla_plugin/ops/matmul/kernels/block.cuh"
#include "xla_plugin/ops/matmul/kernels/writer.cuh"

namespace jaxplug::matmul {

template <DType kType, int kTileN, bool kTransposeA, bool kTransposeB>
struct Product {
  using Shared = Storage<kTileN>;
  using A = Operand<kTileM, !kTransposeA>;
  using B = Operand<kTileN, kTransposeB>;
  using StagePosition = RingPosition<Shared::kStages>;
  using Sums = float[kTileN / 2];
  // One warpgroup alone cannot start the steps of a narrow tile fast enough.
  static constexpr bool kStaggers = kTileN >= 192;
  static constexpr int kLeastWidth =
      kTileN < kLeastNarrowWidth ? kTileN
                                 : std::max(kTileN - kPanelColumns + kWidthUnit, kLeastNarrowWidth);

  __device__ static void run(uint8_t* shared_bytes, const Maps& maps,
                             const Parameters& parameters) {
    Shared& shared = *reinterpret_cast<Shared*>(shared_bytes);
    run_block<A, B, 224>(shared, maps, parameters,
                         [&](int warp) { consume(shared, maps, parameters, warp); });
  }

  __device__ static void consume(Shared& shared, const Maps& maps, const Parameters& p, int warp) {
    const int warpgroup = warp / 4;
    Writer<kType, kTileN> writer(shared.store_buffers[warp], maps, p);
    StagePosition position;
    for (RingPosition<kQueuedTiles> slot;; slot.advance()) {
      shared.tile_full[slot.stage].wait(slot.parity);
      const Tile tile = shared.tiles[slot.stage];
      const int steps = uniform(tile.steps);
      const bool has_work = steps > 0 && tile.row + warpgroup * kWarpgroupRows < tile.row_end;
      Sums sums;
      const bool has_bias = p.epilogue.bias && steps != kNoMoreTiles;
      // Otherwise the first product replaces them.
      if (has_bias || steps <= 0) start_sums(sums, has_bias, shared.bias[slot.stage]);
      shared.tile_empty[slot.stage].arrive();

      if (uniform(has_work)) {
        multiply_at(p.tiling.tile_n, sums, shared, warpgroup, steps, has_bias,
                    meeting_step(tile, warpgroup), position, writer);
      } else {
        skip_steps(shared, position, steps, [] {});
      }
      writer.flush();
      if (steps == kNoMoreTiles) break;
      const int row = tile.row + warp * kWarpRows;
      if (uniform(row >= tile.row_end)) continue;
      if (uniform(tile.is_last) && writer.can_write_at_once()) {
        writer.write_at_once(sums, tile, row,
                             [&] { return spare_buffers(shared, position, warp); });
        return;
      }
      writer.write(sums, tile, row);
    }
    tma_store_wait_read();
  }

  // After the last step, the two oldest stages can hold results, a warpgroup's each.
  __device__ static StoreBuffer* spare_buffers(Shared& shared, StagePosition next, int warp) {
    constexpr int kSpares = Writer<kType, kTileN>::kSpares;
    static_assert(4 * kSpares * sizeof(StoreBuffer) <= sizeof(typename Shared::Stage));
    skip_stages(next, warp / 4);
    shared.stage_empty[next.stage].wait(next.parity ^ 1);
    return reinterpret_cast<StoreBuffer*>(&shared.stages[next.stage]) + warp % 4 * kSpares;
  }

  // Nothing hides the stores of a block's last tile, unless its halves end at different times. So
  // after the step that this returns the second warpgroup pauses, and lets the first finish alone.
  __device__ static int meeting_step(const Tile& tile, int warpgroup) {
    constexpr int kLead = Shared::kStages;  // The ring holds the steps that the second has left.
    const bool both_work = tile.row + kWarpgroupRows < tile.row_end;
    const bool meets = tile.is_last && both_work && tile.steps > kLead;
    return uniform(meets ? tile.steps - 1 - warpgroup * kLead : -1);
  }

  __device__ static void start_sums(Sums& sums, bool has_bias, const float2* bias) {
    if (has_bias) {
#pragma unroll
      for (int i = 0; i < kTileN / 2; i += 2) {
        const float2 pair = bias[i / 4 * 4 + lane_index() % 4];
        sums[i] = pair.x;
        sums[i + 1] = pair.y;
      }
    } else {
#pragma unroll
      for (float& sum : sums) sum = 0;
    }
  }

  // The width is part of the instruction, so each has a loop of its own. This tries them in turn.
  template <int kWidth = kTileN, class... Arguments>
  __device__ static void multiply_at(int width, Sums& sums, Arguments&&... arguments) {
    if constexpr (kWidth > kLeastWidth) {
      if (width < kWidth) return multiply_at<kWidth - kWidthUnit>(width, sums, arguments...);
    }
    multiply(reinterpret_cast<float (&)[kWidth / 2]>(sums), arguments...);
  }

  template <int kCount>
  __device__ static void multiply(float (&sums)[kCount], Shared& shared, int warpgroup, int steps,
                                  bool adds, int meeting, StagePosition& position,
                                  Writer<kType, kTileN>& writer) {
    MainLoop<kType, A, B, Shared, kCount> loop(sums, shared, position);
    loop.run(
        warpgroup, steps, adds, [] {},
        [&](int step) {
          if (kStaggers && step == meeting) {
            if (warpgroup == 0) {
              shared.leader_done.arrive();
            } else {
              loop.drain();
              shared.leader_done.wait(0);
            }
          }
          writer.advance(steps - step);
        });
  }
};

}  // namespace jaxplug::matmul

// Defines product_<type>_<tile_n>_<layout>, where the layout says which of A and B are transposed.
#define JAXPLUG_PRODUCT(name, ...)                                                       \
  extern "C" __global__ void __launch_bounds__(jaxplug::matmul::kThreads, 1)             \
      name(const __grid_constant__ jaxplug::matmul::Maps maps,                           \
           const __grid_constant__ jaxplug::matmul::Parameters parameters) {             \
    extern __shared__ __align__(1024) uint8_t bytes[];                                   \
    jaxplug::matmul::Product<jaxplug::DType::__VA_ARGS__>::run(bytes, maps, parameters); \
  }

#define JAXPLUG_PRODUCT_LAYOUTS(prefix, type, tile_n)                 \
  JAXPLUG_PRODUCT(prefix##_##tile_n##_nn, type, tile_n, false, false) \
  JAXPLUG_PRODUCT(prefix##_##tile_n##_nt, type, tile_n, false, true)  \
  JAXPLUG_PRODUCT(prefix##_##tile_n##_tn, type, tile_n, true, false)  \
  JAXPLUG_PRODUCT(prefix##_##tile_n##_tt, type, tile_n, true, true)

#define JAXPLUG_PRODUCTS(prefix, type)       \
  JAXPLUG_PRODUCT_LAYOUTS(prefix, type, 64)  \
  JAXPLUG_PRODUCT_LAYOUTS(prefix, type, 128) \
  JAXPLUG_PRODUCT_LAYOUTS(prefix, type, 192) \
  JAXPLUG_PRODUCT_LAYOUTS(prefix, type, 256)
