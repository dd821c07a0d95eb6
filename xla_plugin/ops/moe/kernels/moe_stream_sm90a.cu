// The whole forward pass for a few tokens, whose time goes into reading the matrices.
//
// It is one cooperative kernel, since a launch takes about as long as reading two small experts.
// Every block routes the slots for itself. Blocks then take turns at strips of the chosen matrices,
// two panels wide: one thread streams them through a ring of stages, three warps gather the rows
// that they meet, and eight multiply. The second product's first stages load before the grid meets.
//
// A matrix is the tensor cores' tall operand, so that eight rows fill an instruction, and FP8
// values are scaled in registers.
#include <cooperative_groups.h>

#include "xla_plugin/ops/moe/kernels/combine.cuh"

namespace jaxplug::moe {
namespace {

constexpr int kMultiplyWarps = 8, kGatherWarps = kStreamThreads / kWarpSize - kMultiplyWarps - 1;
constexpr int kMmaRows = 8, kMmaK = 16;
constexpr int kInputBytes = 2 * kStreamDepth;  // of a row in a stage

// Some of one expert's rows, to be multiplied by one strip of its matrix.
struct Pass {
  int expert, strip;
  int first, rows;  // in the sorted slots
};

template <DType kType>
class Stream {
 public:
  __device__ Stream(uint8_t* shared, const TensorMap* maps, const StreamParameters& parameters)
      : p_(parameters), maps_(maps), warp_(uniform(threadIdx.x / kWarpSize)), stages_(shared) {
    const int experts = p_.choices.expert_count, slots = p_.choices.slots;
    full_ = reinterpret_cast<Mbarrier*>(shared + p_.stages * p_.stage_bytes);
    empty_ = full_ + p_.stages;
    ends_ = reinterpret_cast<int*>(empty_ + p_.stages) + 1;
    chosen_count_ = ends_ + experts;
    chosen_ = reinterpret_cast<int16_t*>(chosen_count_ + 1);
    experts_ = chosen_ + experts;
    slots_ = experts_ + slots;
    tokens_ = slots_ + slots;
  }

  __device__ void run() {
    if (warp_ == kMultiplyWarps && elect_one()) set_up();
    route();
#pragma unroll 1
    for (int product = 0; product < 2; ++product) {
      const ExpertMatrices& matrices = p_.products[product].matrices;
      if (warp_ > kMultiplyWarps) {
        gather(product);
      } else if (warp_ == kMultiplyWarps) {
        if (elect_one()) load(product);
        __syncwarp();
      } else if (matrices.type == kType) {
        matrices.transposed ? multiply<false, true>(product) : multiply<false, false>(product);
      } else {
        matrices.transposed ? multiply<true, true>(product) : multiply<true, false>(product);
      }
      cooperative_groups::this_grid().sync();
    }
    const int64_t vectors = p_.combine.width / kVector;
    const int64_t count = p_.choices.slots / p_.choices.top_k * vectors;
    for (int64_t i = (warp_ * gridDim.x + blockIdx.x) * kWarpSize + lane_index(); i < count;
         i += gridDim.x * kStreamThreads) {
      combine<8>(p_.choices, p_.combine, i / vectors, i % vectors,
                 [&](int slot) { return experts_[slot] == kAbsent ? kAbsent : slot; });
    }
  }

 private:
  using Sums = float[kStreamRows / kMmaRows][4];

  __device__ void set_up() const {
    prefetch_descriptor(maps_);
    prefetch_descriptor(maps_ + 1);
    prefetch_to_l2(p_.choices.weights);
    for (int i = 0; i < p_.stages; ++i) {
      full_[i].init(1 + kGatherWarps * kWarpSize);
      empty_[i].init(kMultiplyWarps);
    }
    fence_barrier_init();
  }

  // A counting sort. The order of an expert's slots may vary, since it affects no result.
  __device__ void route() const {
    const Choices& choices = p_.choices;
    const int experts = choices.expert_count;
    for (int i = threadIdx.x; i < choices.slots; i += kStreamThreads)
      experts_[i] = choices.expert(i);
    for (int i = threadIdx.x; i <= experts; i += kStreamThreads) ends_[i - 1] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < choices.slots; i += kStreamThreads) {
      if (experts_[i] != kAbsent) atomicAdd(ends_ + experts_[i], 1);
    }
    __syncthreads();
    if (warp_ == 0) list_experts();
    __syncthreads();
    for (int i = threadIdx.x; i < choices.slots; i += kStreamThreads) {
      if (experts_[i] == kAbsent) continue;
      const int row = atomicAdd(ends_ + experts_[i], 1);
      slots_[row] = i;
      tokens_[row] = i / choices.top_k;
    }
    __syncthreads();
  }

  // Turns each expert's count into its first row. A lane takes a run of experts, and sums their
  // slots in the low half of a word and how many of them were chosen in the high half.
  __device__ void list_experts() const {
    const int experts = p_.choices.expert_count, run = ceil_div(experts, kWarpSize);
    const int begin = lane_index() * run, end = min(begin + run, experts);
    const auto tally = [&](int expert) { return ends_[expert] | (ends_[expert] > 0) << 16; };
    int own = 0;
    for (int expert = begin; expert < end; ++expert) own += tally(expert);
    int before = running_sum(own) - own;
    for (int expert = begin; expert < end; ++expert) {
      const int added = tally(expert);
      if (added) chosen_[before >> 16] = expert;
      ends_[expert] = before & 0xffff;
      before += added;
    }
    if (lane_index() == kWarpSize - 1) *chosen_count_ = before >> 16;
  }

  // The turns go on from one product to the next, so that the idlest blocks start the second.
  template <class F>
  __device__ void for_each_pass(int product, F f) const {
    const unsigned strips = p_.products[product].strips, chosen = *chosen_count_;
    const unsigned taken = product * chosen * p_.products[0].strips % gridDim.x;
#pragma unroll 1
    for (unsigned turn = (blockIdx.x + gridDim.x - taken) % gridDim.x; turn < chosen * strips;
         turn += gridDim.x) {
      const int expert = chosen_[turn / strips], end = ends_[expert];
#pragma unroll 1
      for (int first = ends_[expert - 1]; first < end; first += p_.rows_per_pass) {
        if (!f(Pass{expert, int(turn % strips), first, min(end - first, p_.rows_per_pass)})) return;
      }
    }
  }

  __device__ void advance() {
    if (++stage_ == p_.stages) stage_ = 0, parity_ ^= 1;
  }

  // A stage holds two panels of a matrix, their columns' scales, and the rows that they meet.
  __device__ uint8_t* panels() const { return stages_ + stage_ * p_.stage_bytes; }
  __device__ float* scales() const { return reinterpret_cast<float*>(panels() + p_.panels_bytes); }
  __device__ uint8_t* inputs() const { return reinterpret_cast<uint8_t*>(scales() + 2 * kPanel); }

  __device__ static int input_offset(int row, int k) {
    return row * kInputBytes + (2 * k ^ row % kMmaRows * sizeof(Vector));
  }

  // Where a panel starts among the result's columns. A gate's two panels give the same ones.
  __device__ static int first_column(const StreamedProduct& product, int strip, int panel) {
    return (product.nonlinearity.gated ? strip : 2 * strip + panel) * kPanel;
  }

  __device__ static int matrix_column(const StreamedProduct& product, int panel, int column) {
    return column + (product.nonlinearity.gated ? panel * product.n : 0);
  }

  // Runs ahead into the next product, as far as the ring lets it before the grid has met.
  __device__ void load(int product) {
#pragma unroll 1
    for (int index = product; index < 2; ++index) {
      const int begin = index == 1 && product == 1 ? p_.stages : 0;
      const int end = index > product ? p_.stages : INT32_MAX;
      int count = 0;
      for_each_pass(index, [&](const Pass& pass) {
#pragma unroll 1
        for (int k = 0; k < p_.products[index].k && count < end; k += kStreamDepth) {
          if (count >= begin) load_stage(index, pass, k);
          count += count < p_.stages;
        }
        return count < end;
      });
    }
  }

  __device__ void load_stage(int index, const Pass& pass, int k) {
    const StreamedProduct& product = p_.products[index];
    const bool is_wide = product.matrices.type == kType, transposed = product.matrices.transposed;
    const int panel_bytes = kPanel * kStreamDepth << is_wide;
    Mbarrier& full = full_[stage_];
    empty_[stage_].wait(parity_ ^ 1);
    full.arrive_and_expect(2 * panel_bytes);
#pragma unroll
    for (int panel = 0; panel < 2; ++panel) {
      const int first = first_column(product, pass.strip, panel);
      const int column = matrix_column(product, panel, first < product.n ? first : 0);
      uint8_t* to = panels() + panel * panel_bytes;
      tma_load_streaming(to, maps_ + index, full, transposed ? k : column, transposed ? column : k,
                         pass.expert);
      // The rows of a box are at most kRowBytes long.
      if (transposed && is_wide) {
        tma_load_streaming(to + panel_bytes / 2, maps_ + index, full, k + kStreamDepth / 2, column,
                           pass.expert);
      }
    }
    advance();
  }

  __device__ void gather(int index) {
    constexpr int kThreads = kGatherWarps * kWarpSize, kLanesPerRow = kStreamDepth / kVector;
    const StreamedProduct& product = p_.products[index];
    const ExpertMatrices& matrices = product.matrices;
    const int thread = threadIdx.x - (kStreamThreads - kThreads);
    const int along = thread % kLanesPerRow * kVector;
    const int16_t* sources = index == 0 ? tokens_ : slots_;
    for_each_pass(index, [&](const Pass& pass) {
      const bool copies_scales = matrices.type != kType && thread < kPanel;
      const float* column_scales[2] = {};
#pragma unroll
      for (int panel = 0; panel < 2; ++panel) {
        if (!copies_scales) break;
        const int column = min(first_column(product, pass.strip, panel) + thread, product.n - 1);
        const int64_t block = matrix_column(product, panel, column) / matrices.block_n;
        column_scales[panel] = matrices.scales + pass.expert * matrices.scales_per_expert +
                               block * matrices.scale_stride_n;
      }
#pragma unroll 1
      for (int k = 0; k < product.k; k += kStreamDepth, advance()) {
        const uint16_t* source = static_cast<const uint16_t*>(product.input) + k + along;
        empty_[stage_].wait(parity_ ^ 1);
#pragma unroll 1
        for (int row = thread / kLanesPerRow; row < pass.rows; row += kThreads / kLanesPerRow) {
          copy_async(inputs() + input_offset(row, along),
                     source + int64_t{sources[pass.first + row]} * product.k,
                     k + along < product.k);
        }
        if (copies_scales) {  // A stage never crosses the edge of a block.
          const int64_t offset = int64_t{k / matrices.block_k} * matrices.scale_stride_k;
          copy_word_async(scales() + thread, column_scales[0] + offset);
          copy_word_async(scales() + kPanel + thread, column_scales[1] + offset);
        }
        arrive_after_copies(full_[stage_]);
      }
      return true;
    });
  }

  // An instruction takes eight columns of each panel, so a thread has a gate and its factor.
  // ldmatrix moves pairs of bytes, so two warps may have to share sixteen columns by turns.
  template <bool kScaled, bool kKContiguous>
  __device__ int own_column() const {
    const int row = lane_index() / 4;
    return kScaled && !kKContiguous ? warp_ / 2 * 16 + 2 * row + warp_ % 2 : warp_ * 8 + row;
  }

  template <bool kScaled, bool kKContiguous>
  __device__ void multiply(int index) {
    const StreamedProduct& product = p_.products[index];
    for_each_pass(index, [&](const Pass& pass) {
      Sums sums = {};
#pragma unroll 1
      for (int k = 0; k < product.k; k += kStreamDepth, advance()) {
        full_[stage_].wait(parity_);
        uint32_t fragments[kStreamDepth / kMmaK][4];
        load_fragments<kScaled, kKContiguous>(fragments, product.matrices.type);
#pragma unroll
        for (int group = 0; group < kStreamRows / kMmaRows; ++group) {
          if (group * kMmaRows >= pass.rows) break;
          // The rows past the last repeat it.
          const int row =
              group * kMmaRows + (kScaled && kKContiguous ? lane_index() / 4 : lane_index() % 8);
          multiply_rows<kScaled && kKContiguous>(sums[group], fragments, min(row, pass.rows - 1));
        }
        __syncwarp();
        if (lane_index() == 0) empty_[stage_].arrive();
      }
      store(product, pass, sums, own_column<kScaled, kKContiguous>());
      return true;
    });
  }

  template <bool kScaled, bool kKContiguous, int kCount>
  __device__ void load_fragments(uint32_t (&fragments)[kCount][4], DType type) const {
    constexpr int kSize = kScaled ? 1 : 2, kPanelBytes = kPanel * kStreamDepth * kSize;
    const int lane = lane_index();
    const uint8_t* panel = panels() + lane / 8 % 2 * kPanelBytes;
    const auto load = [&](uint32_t (&values)[4], int k) {
      if constexpr (kKContiguous) {
        const int byte = k * kSize + lane / 16 * sizeof(Vector);
        const int line = byte / kRowBytes * kPanel + warp_ * 8 + lane % 8;
        load_matrices<false>(values,
                             panel + swizzled<kRowBytes>(line * kRowBytes + byte % kRowBytes));
      } else {
        const int line = k + lane / 16 * 8 + lane % 8, byte = warp_ * kSize / 2 * sizeof(Vector);
        load_matrices<true>(values, panel + swizzled<kPanel * kSize>(line * kPanel * kSize + byte));
      }
    };
    if constexpr (!kScaled) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) load(fragments[i], i * kMmaK);
    } else {
      const int column = own_column<kScaled, kKContiguous>();
      const float own_scales[2] = {scales()[column], scales()[kPanel + column]};
      uint32_t bytes[4];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        // Along K a thread gets four adjacent steps of the sum, for two instructions at once.
        if (!kKContiguous || i % 2 == 0) load(bytes, i * kMmaK);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const uint32_t pair = kKContiguous ? bytes[i % 2 * 2 + j % 2] >> j / 2 * 16
                                             : __byte_perm(bytes[j], 0, warp_ % 2 ? 0x31 : 0x20);
          const float2 values = unpack(DType::kF16, widen_pair(type, pair));
          fragments[i][j] = pack(kType, values.x * own_scales[j % 2], values.y * own_scales[j % 2]);
        }
      }
    }
  }

  // Two chains of instructions halve the wait for each one's result.
  template <bool kInFours, int kCount>
  __device__ void multiply_rows(float (&sums)[4], const uint32_t (&fragments)[kCount][4],
                                int row) const {
    float odd_sums[4] = {};
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      uint32_t pairs[4];
      if constexpr (kInFours) {
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const int offset = input_offset(row, (i + j) * kMmaK + lane_index() % 4 * 4);
          const uint2 four = *reinterpret_cast<const uint2*>(inputs() + offset);
          pairs[2 * j] = four.x;
          pairs[2 * j + 1] = four.y;
        }
      } else {
        load_matrices<false>(pairs, inputs() + input_offset(row, i * kMmaK + lane_index() / 8 * 8));
      }
      mma<kType>(sums, fragments[i], pairs[0], pairs[1]);
      mma<kType>(odd_sums, fragments[i + 1], pairs[2], pairs[3]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += odd_sums[i];
  }

  // Of each group, a thread has two adjacent rows in one column of each panel.
  __device__ void store(const StreamedProduct& product, const Pass& pass, Sums& sums,
                        int offset) const {
    const bool gated = product.nonlinearity.gated;
#pragma unroll 1
    for (int first = 0; first < pass.rows; first += kMmaRows) {
      uint32_t rounded[2], results[2];
      float values[4];
      pack_all(kType, sums[0], rounded);
      unpack_all(kType, rounded, values);
      const float2 factors = gated ? float2{values[2], values[3]} : float2{1, 1};
      matmul::activate<kType>(product.nonlinearity.activation, values);
      values[0] *= factors.x;
      values[1] *= factors.y;
      pack_all(kType, values, results);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int panel = i / 2, row = first + lane_index() % 4 * 2 + i % 2;
        const int column = first_column(product, pass.strip, panel) + offset;
        if (row >= pass.rows || column >= product.n) continue;
        const int64_t start = int64_t{slots_[pass.first + row]} * product.n;
        if (product.pre_activation) {
          const int64_t index = (start << gated) + matrix_column(product, panel, column);
          static_cast<uint16_t*>(product.pre_activation)[index] = rounded[panel] >> i % 2 * 16;
        }
        if (gated && panel == 1) continue;
        static_cast<uint16_t*>(product.result)[start + column] = results[panel] >> i % 2 * 16;
      }
      // Registers cannot be indexed at run time, so the next group moves to the front.
#pragma unroll
      for (int i = 0; i < 4 * (kStreamRows / kMmaRows - 1); ++i)
        sums[i / 4][i % 4] = sums[i / 4 + 1][i % 4];
    }
  }

  const StreamParameters& p_;
  const TensorMap* maps_;
  const int warp_;
  int stage_ = 0, parity_ = 0;
  // In shared memory, as stream_table_bytes() counts it.
  uint8_t* stages_;
  Mbarrier *full_, *empty_;
  int* ends_;  // of each expert's rows, after a zero
  int* chosen_count_;
  int16_t* chosen_;           // the experts that have rows
  int16_t* experts_;          // of each slot
  int16_t *slots_, *tokens_;  // of each row
};

}  // namespace

#define JAXPLUG_MOE_STREAM(name, type)                            \
  extern "C" __global__ void __launch_bounds__(kStreamThreads, 1) \
      name(const __grid_constant__ StreamMaps<TensorMap> maps,    \
           const __grid_constant__ StreamParameters parameters) { \
    extern __shared__ __align__(1024) uint8_t shared[];           \
    Stream<type>(shared, maps.of_product, parameters).run();      \
  }

JAXPLUG_MOE_STREAM(moe_stream_bf16, DType::kBF16)
JAXPLUG_MOE_STREAM(moe_stream_f16, DType::kF16)

}  // namespace jaxplug::moe
