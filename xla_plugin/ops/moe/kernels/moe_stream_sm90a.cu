// The whole forward pass for a few tokens, whose time goes into reading the matrices.
//
// It is one cooperative kernel, since a launch takes about as long as reading two small experts.
// Every block routes the slots for itself. Blocks then take turns at strips of the chosen matrices,
// two panels wide: one thread streams them through a ring of stages, three warps gather the rows
// that they meet, and eight multiply. The second product's first stages load before the grid meets.
//
// A matrix is the tensor cores' tall operand, so that eight rows fill an instruction, and FP8
// values are widened in registers. Their scales multiply each stage's sums.
#include <cooperative_groups.h>

#include "xla_plugin/ops/moe/kernels/combine.cuh"

namespace jaxplug::moe {
namespace {

constexpr int kMultiplyWarps = 8, kGatherWarps = kStreamThreads / kWarpSize - kMultiplyWarps - 1;
constexpr int kMmaRows = 8, kMmaK = 16, kInstructions = kStreamDepth / kMmaK;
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
      if (warp_ > kMultiplyWarps) {
        gather(product);
      } else if (warp_ == kMultiplyWarps) {
        if (elect_one()) load(product);
        __syncwarp();
      } else {
        multiply(product);
      }
      cooperative_groups::this_grid().sync();
    }
    combine_terms();
  }

 private:
  using Sums = float[kStreamRows / kMmaRows][4];
  using Fragments = uint32_t[kInstructions][4];  // a warp's share of a stage's panels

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

  // Code that runs once is fetched from memory as it runs, so these loops are not unrolled.
  template <class F>
  __device__ static void for_each(int begin, int end, int stride, F f) {
#pragma unroll 1
    for (int i = begin; i < end; i += stride) f(i);
  }

  // A counting sort. The order of an expert's slots may vary, since it affects no result.
  __device__ void route() const {
    const Choices& choices = p_.choices;
    const auto for_slots = [&](auto f) { for_each(threadIdx.x, choices.slots, kStreamThreads, f); };
    for_each(threadIdx.x, choices.expert_count + 1, kStreamThreads,
             [&](int i) { ends_[i - 1] = 0; });
    for_slots([&](int slot) { experts_[slot] = choices.expert(slot); });
    __syncthreads();
    for_slots([&](int slot) {
      if (experts_[slot] != kAbsent) atomicAdd(ends_ + experts_[slot], 1);
    });
    __syncthreads();
    if (warp_ == 0) list_experts();
    __syncthreads();
    for_slots([&](unsigned slot) {
      if (experts_[slot] == kAbsent) return;
      const int row = atomicAdd(ends_ + experts_[slot], 1);
      slots_[row] = slot;
      tokens_[row] = slot / choices.top_k;
    });
    __syncthreads();
  }

  // Turns each expert's count into its first row. A lane takes a run of experts, and sums their
  // slots in the low half of a word and how many of them were chosen in the high half.
  __device__ void list_experts() const {
    const int experts = p_.choices.expert_count, run = ceil_div(experts, kWarpSize);
    const int begin = lane_index() * run, end = min(begin + run, experts);
    const auto tally = [&](int expert) { return ends_[expert] | (ends_[expert] > 0) << 16; };
    int own = 0;
    for_each(begin, end, 1, [&](int expert) { own += tally(expert); });
    int before = running_sum(own) - own;
    for_each(begin, end, 1, [&](int expert) {
      const int added = tally(expert);
      if (added) chosen_[before >> 16] = expert;
      ends_[expert] = before & 0xffff;
      before += added;
    });
    if (lane_index() == kWarpSize - 1) *chosen_count_ = before >> 16;
  }

  // The grid's warps take turns at runs of a token's columns.
  __device__ void combine_terms() const {
    const unsigned vectors = p_.combine.width / kVector, runs = ceil_div(vectors, kWarpSize);
    const unsigned tokens = unsigned(p_.choices.slots) / p_.choices.top_k;
    const int warps = gridDim.x * kStreamThreads / kWarpSize;
    for_each(warp_ * gridDim.x + blockIdx.x, tokens * runs, warps, [&](unsigned turn) {
      const unsigned column = turn % runs * kWarpSize + lane_index();
      if (column >= vectors) return;
      combine<8>(p_.choices, p_.combine, turn / runs, column,
                 [&](int slot) { return experts_[slot] == kAbsent ? kAbsent : slot; });
    });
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

  __device__ static int input_offset(unsigned row, int k) {
    return row * kInputBytes + (2 * k ^ row % kMmaRows * sizeof(Vector));
  }

  // Where a panel starts among the result's columns. A gate's two panels give the same ones.
  __device__ static int first_column(const StreamedProduct& product, int strip, int panel) {
    return (product.nonlinearity.gated ? strip : 2 * strip + panel) * kPanel;
  }

  __device__ static int matrix_column(const StreamedProduct& product, int panel, int column) {
    return column + (product.nonlinearity.gated ? panel * product.n : 0);
  }

  // Runs ahead into the next product, so that memory is busy while the grid meets.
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
  __device__ int own_column(bool is_scaled, bool transposed) const {
    const int row = lane_index() / 4;
    return is_scaled && !transposed ? warp_ / 2 * 16 + 2 * row + warp_ % 2 : warp_ * 8 + row;
  }

  __device__ void multiply(int index) {
    const StreamedProduct& product = p_.products[index];
    const DType type = product.matrices.type;
    const bool transposed = product.matrices.transposed;
    const int column = own_column(type != kType, transposed);
    for_each_pass(index, [&](const Pass& pass) {
      Sums sums = {};
      if (type == kType) {
        transposed ? sum_stages<2, true>(sums, product, pass.rows, column)
                   : sum_stages<2, false>(sums, product, pass.rows, column);
      } else {
        transposed ? sum_stages<1, true>(sums, product, pass.rows, column)
                   : sum_stages<1, false>(sums, product, pass.rows, column);
      }
      store(product, pass, sums, column);
      return true;
    });
  }

  // kSize is the bytes of a value of the matrix.
  template <int kSize, bool kKContiguous>
  __device__ void sum_stages(Sums& sums, const StreamedProduct& product, int rows, int column) {
    // Or the compiler would keep the addresses of every variant in registers.
    const int lane = __shfl_sync(kAllLanes, lane_index(), lane_index());
    const bool is_e4m3 = uniform(product.matrices.type == DType::kE4M3);
    rows = uniform(rows);
#pragma unroll 1
    for (int left = uniform(product.k); left > 0; left -= kStreamDepth, advance()) {
      Fragments fragments;
      float2 own_scales{1, 1};
      full_[stage_].wait(parity_);
      load_fragments<kSize, kKContiguous>(fragments, lane);
      if (kSize == 1) {
        own_scales = {scales()[column], scales()[kPanel + column]};
        is_e4m3 ? widen<DType::kE4M3>(fragments) : widen<DType::kE5M2>(fragments);
      }
      multiply_rows<kSize == 1 && kKContiguous>(sums, fragments, own_scales, rows, lane);
      __syncwarp();
      if (lane == 0) empty_[stage_].arrive();
    }
  }

  // With values of kSize 1, only the low half of each register counts.
  template <int kSize, bool kKContiguous>
  __device__ void load_fragments(Fragments& fragments, int lane) const {
    constexpr int kLineBytes = kKContiguous ? kRowBytes : kPanel * kSize;
    const uint8_t* panel = panels() + (lane >> 3 & 1) * kPanel * kStreamDepth * kSize;
    const int line = (lane & 7) + 8 * (kKContiguous ? warp_ : lane >> 4);
    const int vector = kKContiguous ? lane >> 4 : warp_ * kSize >> 1;
    const int first = swizzled<kLineBytes>(line * kLineBytes + vector * sizeof(Vector));
    uint32_t values[4];
#pragma unroll
    for (int i = 0; i < kInstructions; ++i) {
      const int byte = i * kMmaK * kSize;
      if (!kKContiguous) {
        load_matrices<true>(values, panel + first + i * kMmaK * kLineBytes);
      } else if (kSize == 2 || i % 2 == 0) {
        const int box = byte / kRowBytes * kPanel * kRowBytes;
        load_matrices<false>(values, panel + box + (first ^ byte % kRowBytes));
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        // Along K a thread gets four adjacent FP8 values, for each of two instructions.
        fragments[i][j] = kSize == 2     ? values[j]
                          : kKContiguous ? values[i % 2 * 2 + j % 2] >> j / 2 * 16
                                         : __byte_perm(values[j], 0, warp_ & 1 ? 0x31 : 0x20);
      }
    }
  }

  // Both 16-bit types hold every FP8 value.
  template <DType kFormat>
  __device__ static void widen(Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < 4 * kInstructions; ++i) {
      uint32_t& pair = fragments[i / 4][i % 4];
      pair = widen_pair(kFormat, pair);
      const float2 values = unpack(DType::kF16, pair);
      if (kType != DType::kF16) pair = pack(kType, values.x, values.y);
    }
  }

  // With kInFours a thread reads the rows as it does FP8 values along K.
  template <bool kInFours>
  __device__ void multiply_rows(Sums& sums, const Fragments& fragments, float2 own_scales, int rows,
                                int lane) const {
#pragma unroll
    for (int group = 0; group < kStreamRows / kMmaRows; ++group) {
      if (group > 0 && group * kMmaRows >= rows) break;
      // The rows past the last repeat it.
      const int row = min(group * kMmaRows + (kInFours ? lane >> 2 : lane & 7), rows - 1);
      const int first = input_offset(row, kInFours ? (lane & 3) * 4 : (lane >> 3) * 8);
      const auto at = [&](int instruction) { return inputs() + (first ^ instruction * 2 * kMmaK); };
      uint32_t pairs[kInstructions / 2][4];
#pragma unroll
      for (int i = 0; i < kInstructions; ++i) {
        if constexpr (kInFours) {
          const uint2 four = *reinterpret_cast<const uint2*>(at(i));
          pairs[i / 2][i % 2 * 2] = four.x;
          pairs[i / 2][i % 2 * 2 + 1] = four.y;
        } else if (i % 2 == 0) {
          load_matrices<false>(pairs[i / 2], at(i));
        }
      }
      float parts[2][4] = {};  // Two chains of instructions halve the wait for each one's result.
#pragma unroll
      for (int i = 0; i < kInstructions; ++i) {
        const uint32_t* pair = pairs[i / 2] + i % 2 * 2;
        mma<kType>(parts[i % 2], fragments[i], pair[0], pair[1]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[group][i] += (parts[0][i] + parts[1][i]) * (i < 2 ? own_scales.x : own_scales.y);
      }
    }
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
