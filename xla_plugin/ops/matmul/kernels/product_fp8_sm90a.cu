// The main loop of the block-scaled FP8 products, dense or grouped. Both operands run along K.
//
// The tensor cores keep few bits of an FP8 sum, so each step's products go to partial sums of their
// own, which are then scaled and added in float32. Meanwhile the other warpgroup has the tensor
// cores.
#include "xla_plugin/ops/matmul/kernels/block.cuh"
#include "xla_plugin/ops/matmul/kernels/box_writer.cuh"
#include "xla_plugin/ops/matmul/kernels/scale_reader.cuh"

namespace jaxplug::matmul {

// With kColumnScales, each column of B has its own scale in each step.
template <int kTileN, bool kColumnScales>
class ScaledConsumer {
 public:
  using Shared = Storage<kTileN, kScaledTileK>;
  using A = Operand<kTileM, true>;
  using B = Operand<kTileN, true>;

  __device__ ScaledConsumer(Shared& shared, const Parameters& parameters, const Scaling& scaling,
                            int warp)
      : shared_(shared), p_(parameters), scaling_(scaling), warp_(warp) {}

  __device__ void run(const Maps& maps) {
    BoxWriter writer(shared_.store_buffers[warp_], maps, p_);
    for (RingPosition<kQueuedTiles> slot;; slot.advance()) {
      shared_.tile_full[slot.stage].wait(slot.parity);
      const Tile& tile = shared_.tiles[slot.stage];
      const int steps = uniform(tile.steps);
      if (steps == kNoMoreTiles) break;
      if (uniform(tile.row + warp_ / 4 * kWarpgroupRows < tile.row_end)) {
        Sums sums = {};
        if (steps > 0) multiply(sums, tile, steps);
        if (scaling_.columns) scale_columns(sums, tile);
        if (p_.epilogue.bias) add_bias(sums, shared_.bias[slot.stage]);
        writer.aim(tile, tile.row + warp_ * kWarpRows);
        shared_.tile_empty[slot.stage].arrive();
        write(sums, writer);
      } else {
        shared_.tile_empty[slot.stage].arrive();
        skip_steps(shared_, position_, steps, [] {});
      }
    }
    tma_store_wait_read();
  }

 private:
  // The registers hold the sums and the partial sums of this many columns.
  static constexpr int kPartN = 128, kParts = kTileN / kPartN;
  using Sums = float[kTileN / 2];
  using Partial = float[kPartN / 2];

  __device__ auto column_reader(const Tile& tile) const {
    if constexpr (kColumnScales) {
      tma_store_wait_read();
      return ColumnScaleReader(scaling_.b, tile.b_matrix, tile.column, p_.n,
                               shared_.store_buffers[warp_][0]);
    } else {
      return ScaleReader<kParts>(scaling_.b, tile.b_matrix, tile.column, kPartN, p_.n);
    }
  }

  // The formats are part of the instruction, so each pair has a loop of its own.
  __device__ void multiply(Sums& sums, const Tile& tile, int steps) {
    using enum Fp8;
    const bool a_is_e4m3 = scaling_.a_type == DType::kE4M3,
               b_is_e4m3 = scaling_.b_type == DType::kE4M3;
    if (a_is_e4m3 && b_is_e4m3) return multiply_as<kE4M3, kE4M3>(sums, tile, steps);
    if (a_is_e4m3) return multiply_as<kE4M3, kE5M2>(sums, tile, steps);
    if (b_is_e4m3) return multiply_as<kE5M2, kE4M3>(sums, tile, steps);
    multiply_as<kE5M2, kE5M2>(sums, tile, steps);
  }

  // A warpgroup must start its next part before the other's has ended. So whatever can be done
  // while its own products run is done then, and only the additions are left for afterwards.
  template <Fp8 kA, Fp8 kB>
  __device__ void multiply_as(Sums& sums, const Tile& tile, int steps) {
    const int row = tile.row + warp_ * kWarpRows + lane_index() / 4;
    ScaleReader<2> rows(scaling_.a, tile.a_matrix, row, 8, p_.m);
    auto columns = column_reader(tile);
    const int first = uniform(tile.k_begin / kScaledTileK), end = first + steps;
    rows.start(first, end);
    columns.start(first, end);
    shared_.stage_full[position_.stage].wait(position_.parity);
#pragma unroll 1
    for (int step = first; step < end; ++step) {
      const int stage = position_.stage;
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        Partial partial;
        start_part<kA, kB>(partial, part);
        if (part == 0) {
          rows.advance(step, first, end);
          columns.advance(step, first, end);
        }
        if (part == kParts - 1) {
          position_.advance();
          if (step + 1 < end) shared_.stage_full[position_.stage].wait(position_.parity);
        }
        wgmma_wait<0>(partial);
        if (part == kParts - 1) release(shared_, stage);
#pragma unroll
        for (int i = 0; i < kPartN / 2; ++i) {
          const float scale = rows[i / 2 % 2] * columns[kColumnScales ? i / 4 * 2 + i % 2 : part];
          sums[part * kPartN / 2 + i] += partial[i] * scale;
        }
      }
    }
  }

  template <Fp8 kA, Fp8 kB>
  __device__ void start_part(Partial& partial, int part) const {
    const auto& stage = shared_.stages[position_.stage];
    const uint8_t* a = stage.a + warp_ / 4 * kPanelBytes;
    const uint8_t* b = stage.b + part * kPartN * kRowBytes;
    wgmma_fence(partial);
#pragma unroll
    for (int slice = 0; slice < kTileK / kInstructionK; ++slice) {
      wgmma_fp8<kA, kB>(partial, A::descriptor(a, slice), B::descriptor(b, slice), slice > 0);
    }
    wgmma_commit();
  }

  __device__ void scale_columns(Sums& sums, const Tile& tile) const {
    const float* row = scaling_.columns + int64_t{tile.b_matrix} * p_.n;
    const int first = tile.column + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kTileN / 2; i += 2) {
      const float2 pair =
          __ldg(reinterpret_cast<const float2*>(row + min(first + i / 4 * 8, p_.n - 2)));
      sums[i] *= pair.x;
      sums[i + 1] *= pair.y;
    }
  }

  __device__ static void add_bias(Sums& sums, const float2* bias) {
#pragma unroll
    for (int i = 0; i < kTileN / 2; i += 2) {
      const float2 pair = bias[i / 4 * 4 + lane_index() % 4];
      sums[i] += pair.x;
      sums[i + 1] += pair.y;
    }
  }

  __device__ void write(Sums& sums, BoxWriter& writer) const {
    activate<DType::kF32>(p_.epilogue.activation, sums);
    if (p_.epilogue.type == DType::kBF16) return writer.write_rounded<DType::kBF16>(sums);
    if (p_.epilogue.type == DType::kF16) return writer.write_rounded<DType::kF16>(sums);
    writer.write_floats(sums, Activation::kNone);
  }

  Shared& shared_;
  const Parameters& p_;
  const Scaling& scaling_;
  const int warp_;
  RingPosition<Shared::kStages> position_;
};

#define JAXPLUG_SCALED_PRODUCT(name, ...)                                                    \
  extern "C" __global__ void __launch_bounds__(kThreads, 1)                                  \
      name(const __grid_constant__ Maps maps, const __grid_constant__ Parameters parameters, \
           const __grid_constant__ Scaling scaling) {                                        \
    using Consumer = ScaledConsumer<__VA_ARGS__>;                                            \
    extern __shared__ __align__(1024) uint8_t bytes[];                                       \
    auto& shared = *reinterpret_cast<Consumer::Shared*>(bytes);                              \
    run_block<Consumer::A, Consumer::B, 232>(shared, maps, parameters, [&](int warp) {       \
      Consumer(shared, parameters, scaling, warp).run(maps);                                 \
    });                                                                                      \
  }

JAXPLUG_SCALED_PRODUCT(product_fp8_256, 256, false)
JAXPLUG_SCALED_PRODUCT(product_fp8_128, 128, false)
JAXPLUG_SCALED_PRODUCT(product_fp8_128_columns, 128, true)

}  // namespace jaxplug::matmul
