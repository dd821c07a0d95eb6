// The dense products that give each block a single tile: small ones, whose time is half start and
// end, and those of a few rows, whose time is that of reading the other matrix.
//
// wgmma takes 64 rows however few are wanted, so each consumer warpgroup computes the transpose of
// a panel of 64 columns, and the tile can have any height. The blocks of a cluster either share
// their loads or split the sum. The other warps load, and then store the results.
#include "xla_plugin/ops/matmul/kernels/scale_reader.cuh"
#include "xla_plugin/ops/matmul/kernels/single_tile_loader.cuh"
#include "xla_plugin/ops/matmul/kernels/single_tile_writer.cuh"

namespace jaxplug::matmul {

// With kFp8, B is block-scaled FP8, and is widened in registers.
template <DType kType, bool kTransposeA, bool kTransposeB, bool kFp8 = false>
class SingleTile {
 public:
  __device__ SingleTile(uint8_t* bytes, const SingleTileParameters& p)
      : block_(bytes, p),
        p_(p),
        warp_(uniform(threadIdx.x / kWarpSize)),
        panel_((warp_ >> 2) - 1) {}

  __device__ void run(const TensorMap& a, const TensorMap& b) const {
    if (warp_ < kMaxSingleTileStages && elect_one()) {
      if (warp_ == 0) prefetch_descriptor(&a);
      if (warp_ == 1) prefetch_descriptor(&b);
      // A warp sets up one barrier at a time, so the warps take a stage each.
      block_.barriers.full[warp_].init(1 + p_.panels);
      block_.barriers.empty[warp_].init(p_.sharers * consumers() / kWarpSize);
      fence_barrier_init();
    }
    if (warp_ == 0) {
      load(SingleTileLoader<true, !kTransposeA, kStepK>(block_, a));
    } else if (warp_ <= p_.panels) {
      load(SingleTileLoader<false, kTransposeB, kStepK>(block_, b, warp_ - 1));
    } else {
      wait_for_barriers();
      if (0 <= panel_ && panel_ < p_.panels) {
        consume(own_bias());
        return wait_for_the_end();
      }
    }
    Writer(block_).store(threadIdx.x - (panel_ < 0 ? 0 : consumers()), blockDim.x - consumers());
    wait_for_the_end();
  }

 private:
  using A = Operand<kMaxSingleTileRows, !kTransposeA>;
  using B = Operand<kPanelColumns, kTransposeB>;
  using Writer = SingleTileWriter<kType>;
  static constexpr int kStepK = kFp8 ? kScaledTileK : kTileK;
  static constexpr int kRowUnit = single_tile_row_unit(kTransposeA);
  static constexpr int kMostRows = kFp8 ? kMaxWideningRows : kMaxSingleTileRows;

  __device__ int consumers() const { return p_.panels * kWarpgroupThreads; }

  __device__ static void meet(SingleTileBlock::NamedBarrier barrier, bool whole_cluster) {
    if (!whole_cluster) return named_barrier_sync(barrier, blockDim.x);
    cluster_arrive_relaxed();
    cluster_wait();
  }

  __device__ void wait_for_barriers() const {
    meet(SingleTileBlock::kBarriersReady, p_.sharers > 1);
  }

  // A block must outlive the loads that it makes for others, and their reads of its part.
  __device__ static void wait_for_the_end() {
    meet(SingleTileBlock::kResultsStored, cluster_size() > 1);
  }

  template <class Loader>
  __device__ void load(const Loader& loader) const {
    wait_for_barriers();
    if (elect_one()) loader.run();
    __syncwarp();
  }

  // The panel's column that this thread holds sums of, as it does of the eighth after.
  __device__ int own_column() const { return (warp_ & 3) * kWarpRows + lane_index() / 4; }

  __device__ float2 own_bias() const {
    const Epilogue& epilogue = p_.epilogue;
    if (!epilogue.bias || block_.split() > 0) return {};
    const int64_t start = int64_t{epilogue.bias_batch.entry(blockIdx.z)} * p_.n;
    const int column = block_.columns(panel_).first + own_column();
    const auto at = [&](int column) {
      return load_one(epilogue.bias_type, epilogue.bias, start + min(column, p_.n - 1));
    };
    return {at(column), at(column + 8)};
  }

  // The height is part of the instruction, so each has a loop of its own. This searches for it
  // while the first stage loads.
  template <int kLeast = kRowUnit, int kMost = kMostRows>
  __device__ void consume(float2 bias) const {
    if constexpr (kLeast < kMost) {
      constexpr int kMiddle = (kLeast + kMost) / (2 * kRowUnit) * kRowUnit;
      if (p_.rows <= kMiddle) return consume<kLeast, kMiddle>(bias);
      consume<kMiddle + kRowUnit, kMost>(bias);
    } else {
      // If the sums of every height began as the bias, ptxas would serialise the products.
      float sums[kMost / 2] = {};
      if (const Range steps = block_.steps(); steps.size() > 0) multiply(sums, steps);
      if (p_.epilogue.bias) {
#pragma unroll
        for (int i = 0; i < kMost / 2; ++i) sums[i] += i / 2 % 2 ? bias.y : bias.x;
      }
      Writer(block_).hand_over(sums, panel_, warp_ & 3);
    }
  }

  template <int kCount>
  __device__ void multiply(float (&sums)[kCount], Range steps) const {
    if constexpr (!kFp8) {
      multiply_plain(sums, uniform(steps.size()));
    } else if (p_.b_type == DType::kE4M3) {
      multiply_scaled<DType::kE4M3>(sums, steps);
    } else {
      multiply_scaled<DType::kE5M2>(sums, steps);
    }
  }

  template <int kCount>
  __device__ void multiply_plain(float (&sums)[kCount], int steps) const {
    SingleTileReader reader(block_, steps);
    const uint64_t a = A::descriptor(block_.a(), 0), b = B::descriptor(block_.b(panel_), 0);
    int step = 0, held = 0;  // the stage of the step in flight
    // With a loop that might not run at all, ptxas would serialise the products.
#pragma unroll 1
    do {
      const int stage = reader.wait();
      const unsigned offset = stage * (p_.stage_bytes / 16);
      wgmma_fence(sums);
#pragma unroll
      for (int slice = 0; slice < kTileK / kInstructionK; ++slice) {
        wgmma<kElementType<kType>, !kTransposeB, kTransposeA>(
            sums, b + offset + slice * B::kSliceBytes / 16,
            a + offset + slice * A::kSliceBytes / 16);
      }
      wgmma_commit();
      wgmma_wait<1>(sums);
      reader.release(held, step - 1);
      held = stage;
    } while (++step < steps);
    wgmma_wait<0>(sums);
  }

  // Each stage has scales of its own, so its products go to partial sums first.
  template <DType kFormat, int kCount>
  __device__ void multiply_scaled(float (&sums)[kCount], Range steps) const {
    constexpr int kSlices = kScaledTileK / kInstructionK, kBoxBytes = 2 * kCount * kRowBytes;
    const int line = own_column();
    ScaleReader<2> scales(p_.b_scales, p_.b_batch.entry(blockIdx.z),
                          block_.columns(panel_).first + line, 8, p_.n);
    scales.start(steps.begin, steps.end);
    SingleTileReader reader(block_, steps.size());
#pragma unroll 1
    for (int step = steps.begin; step < steps.end; ++step) {
      const int stage = reader.wait();
      const uint8_t* a = block_.a() + stage * p_.stage_bytes;
      const uint8_t* b = block_.b(panel_) + stage * p_.stage_bytes;
      uint32_t pairs[kSlices][4];
#pragma unroll
      for (int i = 0; i < kSlices * 4; ++i) {
        const int offset = swizzled<kRowBytes>(line * kRowBytes + i / 4 * kInstructionK) +
                           i % 2 * 8 * kRowBytes + i / 2 % 2 * 8 + lane_index() % 4 * 2;
        pairs[i / 4][i % 4] = widen<kType>(kFormat, reinterpret_cast<const uint16_t&>(b[offset]));
      }
      float partial[kCount];
      wgmma_fence(partial);
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        wgmma_from_registers<kElementType<kType>>(
            partial, pairs[slice], A::descriptor(a + slice / 4 * kBoxBytes, slice % 4), slice > 0);
      }
      wgmma_commit();
      scales.advance(step, steps.begin, steps.end);
      wgmma_wait<0>(partial);
      reader.release(stage, step - steps.begin);
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] += partial[i] * scales[i / 2 % 2];
    }
  }

  const SingleTileBlock block_;
  const SingleTileParameters& p_;
  const int warp_;
  const int panel_;  // that this warpgroup multiplies, if the tile has it
};

// Defines single_tile_<type>_<layout>, where the layout says which of A and B are transposed, or
// that B is FP8.
#define JAXPLUG_SINGLE_TILE(name, ...)                                                 \
  extern "C" __global__ void __launch_bounds__(kMaxSingleTileThreads)                  \
      name(const __grid_constant__ SingleTileParameters parameters,                    \
           const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b) { \
    extern __shared__ __align__(1024) uint8_t bytes[];                                 \
    SingleTile<DType::__VA_ARGS__>(bytes, parameters).run(a, b);                       \
  }

#define JAXPLUG_SINGLE_TILES(prefix, type)             \
  JAXPLUG_SINGLE_TILE(prefix##_nn, type, false, false) \
  JAXPLUG_SINGLE_TILE(prefix##_nt, type, false, true)  \
  JAXPLUG_SINGLE_TILE(prefix##_tn, type, true, false)  \
  JAXPLUG_SINGLE_TILE(prefix##_tt, type, true, true)   \
  JAXPLUG_SINGLE_TILE(prefix##_fp8, type, false, true, true)

JAXPLUG_SINGLE_TILES(single_tile_bf16, kBF16)
JAXPLUG_SINGLE_TILES(single_tile_f16, kF16)

}  // namespace jaxplug::matmul
