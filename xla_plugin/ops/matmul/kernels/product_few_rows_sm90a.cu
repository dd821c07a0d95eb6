// The product of a few 16-bit rows by a large matrix, whose time is that of reading the matrix.
// It also takes the smallest products, a few rows at a time, since it starts sooner than the
// others.
//
// wgmma takes 64 rows however few are wanted, so a block computes the transpose of 64 columns of
// the result. The blocks of a cluster each take a part of the sum, and add the parts up from one
// another's shared memory, in a fixed order.
#include "xla_plugin/ops/matmul/kernels/elements.cuh"
#include "xla_plugin/ops/matmul/kernels/operand.cuh"
#include "xla_plugin/ops/matmul/kernels/scale_reader.cuh"

namespace jaxplug::matmul {

// Two FP8 values as two of kType, which holds them exactly.
template <DType kType>
__device__ __forceinline__ uint32_t widen(DType format, uint16_t pair) {
  uint32_t halves = __byte_perm(pair, 0, 0x1404);  // e5m2 is the upper half of a float16
  if (format == DType::kE4M3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  if constexpr (kType == DType::kF16) return halves;
  const float2 values = unpack(DType::kF16, halves);
  return pack(kType, values.x, values.y);
}

// With kFp8, B is block-scaled FP8, and is widened in registers.
template <DType kType, int kRows, bool kTransposeB, bool kFp8 = false>
class FewRows {
 public:
  __device__ FewRows(uint8_t* bytes, const FewRowsParameters& p)
      : shared_(*reinterpret_cast<Shared*>(bytes)),
        p_(p),
        row_(blockIdx.y * kRows),
        rows_(min(p.m - row_, kRows)),
        column_(cluster_index() * kFewRowsColumns),
        k_begin_(cluster_rank() * p.split_length),
        k_end_(min(p.k - k_begin_, p.split_length) + k_begin_) {}

  __device__ void run(const TensorMap& a, const TensorMap& b) {
    const int warp = uniform(threadIdx.x / kWarpSize);
    const bool is_loader = warp == kWarps, is_split = cluster_size() > 1;
    if (is_loader && elect_one()) {
      prefetch_descriptor(&b);
      prefetch_descriptor(&a);
    }
    // A warp sets up one barrier at a time, so the warps take a share each.
    if (warp < kWarps && elect_one()) {
#pragma unroll
      for (int i = 0; i < kMaxFewRowsStages; i += kWarps) {
        shared_.full[warp + i].init(1);
        shared_.empty[warp + i].init(kWarps);
      }
      fence_barrier_init();
    }
    __syncthreads();
    if (is_loader) {
      if (elect_one()) load(a, b);
      __syncwarp();
    }
    const Share share = own_share();
    if (warp < kWarps) {
      float sums[kRows / 2] = {};
      if constexpr (!kFp8) {
        multiply(sums);
      } else if (p_.b_type == DType::kE4M3) {
        multiply_scaled<DType::kE4M3>(sums);
      } else {
        multiply_scaled<DType::kE5M2>(sums);
      }
      transpose(sums);
    }
    is_split ? cluster_sync() : __syncthreads();
    add_up(share);
    // A block must outlive the others' reads of its part.
    if (is_split) cluster_arrive_relaxed(), cluster_wait();
  }

 private:
  using A = Operand<kRows, true>;
  using B = Operand<kFewRowsColumns, kTransposeB>;
  static constexpr int kWarps = 4;  // that multiply
  static constexpr int kSteps = kFewRowsStageK / kTileK, kBoxesOfB = kFp8 ? 1 : kSteps;
  static_assert(kFewRowsStageK == kScaledTileK);

  struct Stage {
    uint8_t b[kBoxesOfB][kFewRowsColumns * kRowBytes];
    uint8_t a[kSteps][kRows * kRowBytes];
  };
  using Row = float[kFewRowsColumns];

  struct alignas(1024) Shared {
    Row part[kRows];
    Mbarrier full[kMaxFewRowsStages], empty[kMaxFewRowsStages];
  };
  static_assert(sizeof(Shared) == few_rows_fixed_bytes(kRows));
  static_assert(sizeof(Stage) == few_rows_stage_bytes(kRows, kFp8 ? DType::kE4M3 : kType));

  // The results that a thread stores: four columns from `offset` on, of every `stride`th row.
  struct Share {
    int row, stride, offset;
    int64_t bias_index, index;  // the second for the tile's first row
  };

  // Like RingPosition, for a number of stages that the host chooses.
  struct Position {
    const unsigned stages;
    unsigned stage = 0, parity = 0;

    __device__ void advance() {
      if (++stage < stages) return;
      stage = 0;
      parity ^= 1;
    }
  };

  __device__ Stage& stage_at(Position position) const {
    return reinterpret_cast<Stage*>(&shared_ + 1)[position.stage];
  }

  // Spreads the lanes of a warp over the banks.
  __device__ float& part(int row, int column) const {
    return shared_.part[row][column ^ row % 8 / 2 * 8];
  }

  __device__ void load(const TensorMap& a, const TensorMap& b) {
    const int a_matrix = p_.a_batch.entry(blockIdx.z), b_matrix = p_.b_batch.entry(blockIdx.z);
    Position position{p_.stages};
#pragma unroll 1
    for (int first = k_begin_; first < k_end_; first += kFewRowsStageK, position.advance()) {
      Stage& stage = stage_at(position);
      Mbarrier& full = shared_.full[position.stage];
      shared_.empty[position.stage].wait(position.parity ^ 1);
      full.arrive_and_expect((kBoxesOfB * kFewRowsColumns + kSteps * p_.loaded_rows) * kRowBytes);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int k = first + step * kTileK;
        const int x = kTransposeB ? k : column_, y = kTransposeB ? column_ : k;
        tma_load(stage.a[step], &a, full, k, row_, a_matrix);
        if (step >= kBoxesOfB) continue;
        if (p_.streams_b) {
          tma_load_streaming(stage.b[step], &b, full, x, y, b_matrix);
        } else {
          tma_load(stage.b[step], &b, full, x, y, b_matrix);
        }
      }
    }
  }

  __device__ void multiply(float (&sums)[kRows / 2]) {
    Position position{p_.stages};
#pragma unroll 1
    for (int first = k_begin_; first < k_end_; first += kFewRowsStageK, position.advance()) {
      const Stage& stage = stage_at(position);
      shared_.full[position.stage].wait(position.parity);
      wgmma_fence(sums);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int slice = 0; slice < kTileK / kInstructionK; ++slice) {
          wgmma<kElementType<kType>, !kTransposeB>(sums, B::descriptor(stage.b[step], slice),
                                                   A::descriptor(stage.a[step], slice));
        }
      }
      wgmma_commit();
      wgmma_wait<0>(sums);
      if (elect_one()) shared_.empty[position.stage].arrive();
    }
  }

  // Each stage has scales of its own, so its products go to partial sums first.
  template <DType kFormat>
  __device__ void multiply_scaled(float (&sums)[kRows / 2]) {
    constexpr int kSlices = kFewRowsStageK / kInstructionK;
    if (k_begin_ >= k_end_) return;
    const int line = threadIdx.x / kWarpSize * kWarpRows + lane_index() / 4;
    ScaleReader<2> scales(p_.b_scales, p_.b_batch.entry(blockIdx.z), column_ + line, 8, p_.n);
    const int first = k_begin_ / kFewRowsStageK, end = ceil_div(k_end_, kFewRowsStageK);
    scales.start(first, end);
    Position position{p_.stages};
#pragma unroll 1
    for (int step = first; step < end; ++step, position.advance()) {
      const Stage& stage = stage_at(position);
      shared_.full[position.stage].wait(position.parity);
      uint32_t pairs[kSlices][4];
#pragma unroll
      for (int i = 0; i < kSlices * 4; ++i) {
        const int offset = swizzled<kRowBytes>(line * kRowBytes + i / 4 * kInstructionK) +
                           i % 2 * 8 * kRowBytes + i / 2 % 2 * 8 + lane_index() % 4 * 2;
        pairs[i / 4][i % 4] =
            widen<kType>(kFormat, reinterpret_cast<const uint16_t&>(stage.b[0][offset]));
      }
      float partial[kRows / 2];
      wgmma_fence(partial);
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        wgmma_from_registers<kElementType<kType>>(
            partial, pairs[slice], A::descriptor(stage.a[slice / 4], slice % 4), slice > 0);
      }
      wgmma_commit();
      scales.advance(step, first, end);
      wgmma_wait<0>(partial);
      if (elect_one()) shared_.empty[position.stage].arrive();
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) sums[i] += partial[i] * scales[i / 2 % 2];
    }
  }

  __device__ void transpose(const float (&sums)[kRows / 2]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lane_index() % 4 * 2 + i % 2;
      float* first = &part(row, threadIdx.x / kWarpSize * kWarpRows + lane_index() / 4 + i / 2 * 8);
#pragma unroll
      for (int down = 0; down < kRows; down += 8)
        first[down * kFewRowsColumns] = sums[down / 2 + i];
    }
  }

  // Block r of the cluster finishes rows r, r + blocks, and so on. This is worked out while the
  // first stage loads.
  __device__ Share own_share() const {
    constexpr int kThreadsPerRow = kFewRowsColumns / kMergeWidth;
    const int offset = threadIdx.x % kThreadsPerRow * kMergeWidth, column = column_ + offset;
    Share share{.row = column < p_.n
                           ? int(threadIdx.x / kThreadsPerRow * cluster_size() + cluster_rank())
                           : kRows,
                .stride = int(blockDim.x / kThreadsPerRow * cluster_size()),
                .offset = offset,
                .bias_index = int64_t{p_.epilogue.bias_batch.entry(blockIdx.z)} * p_.n + column,
                .index = (int64_t{blockIdx.z} * p_.m + row_) * p_.n + column};
    asm volatile(""
                 : "+r"(share.row), "+r"(share.stride), "+l"(share.bias_index), "+l"(share.index));
    return share;
  }

  __device__ void add_up(const Share& share) {
    const int blocks = cluster_size();
#pragma unroll 1
    for (int row = share.row; row < rows_; row += share.stride) {
      float4* local = reinterpret_cast<float4*>(&part(row, share.offset));
      float sums[kMergeWidth] = {};
      if (blocks == 1) add(sums, *local);
#pragma unroll 1
      for (int block = 0; block + 1 < blocks; block += 2) {
        const float4 first = *remote_pointer(local, block),
                     second = *remote_pointer(local, block + 1);
        add(sums, first);
        add(sums, second);
      }
      finish_and_store(sums, p_.epilogue, share.bias_index, p_.result,
                       share.index + int64_t{row} * p_.n);
    }
  }

  Shared& shared_;
  const FewRowsParameters& p_;
  const int row_, rows_, column_, k_begin_, k_end_;
};

// Defines few_rows_<type>_<rows>_<layout>, where the layout says whether B is transposed, or FP8.
#define JAXPLUG_FEW_ROWS(name, ...)                                                  \
  extern "C" __global__ void __launch_bounds__(kMaxFewRowsThreads)                   \
      name(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, \
           const __grid_constant__ FewRowsParameters parameters) {                   \
    extern __shared__ __align__(1024) uint8_t bytes[];                               \
    FewRows<__VA_ARGS__>(bytes, parameters).run(a, b);                               \
  }

#define JAXPLUG_FEW_ROWS_LAYOUTS(rows)                                  \
  JAXPLUG_FEW_ROWS(few_rows_bf16_##rows##_n, DType::kBF16, rows, false) \
  JAXPLUG_FEW_ROWS(few_rows_bf16_##rows##_t, DType::kBF16, rows, true)  \
  JAXPLUG_FEW_ROWS(few_rows_f16_##rows##_n, DType::kF16, rows, false)   \
  JAXPLUG_FEW_ROWS(few_rows_f16_##rows##_t, DType::kF16, rows, true)

#define JAXPLUG_FEW_ROWS_KINDS(rows)                                           \
  JAXPLUG_FEW_ROWS_LAYOUTS(rows)                                               \
  JAXPLUG_FEW_ROWS(few_rows_bf16_##rows##_fp8, DType::kBF16, rows, true, true) \
  JAXPLUG_FEW_ROWS(few_rows_f16_##rows##_fp8, DType::kF16, rows, true, true)

JAXPLUG_FEW_ROWS_KINDS(16)
JAXPLUG_FEW_ROWS_KINDS(32)
JAXPLUG_FEW_ROWS_KINDS(64)
JAXPLUG_FEW_ROWS_LAYOUTS(96)
JAXPLUG_FEW_ROWS_LAYOUTS(128)

}  // namespace jaxplug::matmul
