// Takes the single-tile kernel's sums to global memory. The consumers turn them the right way round
// in shared memory, and then each of the other threads stores a share.
//
// They wait there as 16-bit values if they are whole sums for such a result, and otherwise as
// floats. The blocks that split a sum add the parts up from one another's, in a fixed order.
#pragma once

#include "xla_plugin/ops/matmul/kernels/elements.cuh"
#include "xla_plugin/ops/matmul/kernels/single_tile_block.cuh"

namespace jaxplug::matmul {

template <DType kType>
class SingleTileWriter {
 public:
  __device__ explicit SingleTileWriter(const SingleTileBlock& block) : block_(block), p_(block.p) {}

  // For a consumer.
  template <int kCount>
  __device__ void hand_over(const float (&sums)[kCount], int panel, int warp) const {
    constexpr int kRows = 2 * kCount;
    const int lane = lane_index(), line = panel * kRows, column = warp * kWarpRows;
    wait_for_the_stages();
    if (p_.rounds_early) {
      uint8_t* first = rounded(line + lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8);
#pragma unroll
      for (int down = 0; down < kRows; down += 16) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          pairs[i] = pack(kType, sums[down / 2 + 2 * i], sums[down / 2 + 2 * i + 1]);
        }
        store_transposed_matrices(first + down * kRowBytes, pairs);
      }
      return wait_for_the_sums();
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float* first = part(line + lane % 4 * 2 + i % 2, column + lane / 4 + i / 2 * 8);
#pragma unroll
      for (int down = 0; down < kRows; down += 8) first[down * kPanelColumns] = sums[down / 2 + i];
    }
    wait_for_the_parts();
  }

  // For each thread but the consumers. Every decision stands before the waits, where it overlaps
  // with the products.
  __device__ void store(int thread, int threads) const {
    const Epilogue& epilogue = p_.epilogue;
    const Activation activation = epilogue.activation;
    if (p_.rounds_early) {
      const Share share = share_of<8>(thread, threads);
      const auto* source = reinterpret_cast<const uint16_t*>(rounded(share.line, share.column));
      if (activation == Activation::kNone) return copy_out<4>(share, source, [](auto&) {});
      return copy_out<1>(share, source,
                         [&](auto& pairs) { activate_pairs<kType>(activation, pairs); });
    }
    const Share share = share_of<kMergeWidth>(thread, threads);
    if (p_.split_shift > 0 || activation != Activation::kNone || epilogue.accumulate ||
        epilogue.type != DType::kF32) {
      return add_up(share);
    }
    copy_out<4>(share, part(share.line, share.column), [](auto&) {});
  }

 private:
  // The results replace the stages. Only the consumers need wait, but after a barrier of some warps
  // compute-sanitizer misjudges the next one of all.
  __device__ static void wait_for_the_stages() {
    named_barrier_sync(SingleTileBlock::kStagesRead, blockDim.x);
  }

  __device__ static void wait_for_the_sums() {
    named_barrier_sync(SingleTileBlock::kSumsReady, blockDim.x);
  }

  // Of all the blocks that split the sum.
  __device__ void wait_for_the_parts() const {
    p_.split_shift > 0 ? cluster_sync_shared() : wait_for_the_sums();
  }

  // A thread stores neighbouring columns of every `stride`th line in shared memory.
  struct Share {
    int line, line_end, stride, column;
    int64_t index, index_stride;  // in the result
  };

  // Block r of those that split a sum finishes rows r, r + splits, and so on.
  template <int kWidth>
  __device__ Share share_of(unsigned thread, unsigned threads) const {
    constexpr int kLanes = kPanelColumns / kWidth;
    static_assert(kMaxSingleTilePanels == 2);
    const int panel_shift = p_.panels - 1, panel = thread / kLanes & panel_shift;
    const Span rows = block_.rows(), columns = block_.columns(panel);
    const int offset = thread % kLanes * kWidth, column = columns.first + offset;
    const int row = rows.wanted - rows.first + block_.split() +
                    (thread / kLanes >> panel_shift << p_.split_shift);
    const int row_end = columns.wanted <= column && column < p_.n ? min(p_.m, p_.rows) : 0;
    const int stride = threads / kLanes >> panel_shift << p_.split_shift;
    return {.line = panel * p_.rows + row,
            .line_end = panel * p_.rows + row_end,
            .stride = stride,
            .column = offset,
            .index = (int64_t{blockIdx.z} * p_.m + rows.first + row) * p_.n + column,
            .index_stride = int64_t{stride} * p_.n};
  }

  __device__ uint8_t* rounded(int line, int column) const {
    return block_.results() + swizzled<kRowBytes>(line * kRowBytes + column * 2);
  }

  // Spreads the lanes of a warp over the banks.
  __device__ float* part(int line, int column) const {
    return reinterpret_cast<float*>(block_.results()) + line * kPanelColumns +
           (column ^ (line & 6) * 4);
  }

  // Takes kAtOnce lines at a time. A share's stride keeps the swizzle of `source`.
  template <int kAtOnce, class Element, class Finish>
  __device__ void copy_out(const Share& share, const Element* source, Finish finish) const {
    Element* result = static_cast<Element*>(p_.result) + share.index;
    wait_for_the_stages();
    wait_for_the_sums();
#pragma unroll 1
    for (int left = share.line_end - share.line; left > 0; left -= kAtOnce * share.stride) {
      uint4 words[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i, source += share.stride * kPanelColumns) {
        if (i * share.stride < left) words[i] = *reinterpret_cast<const uint4*>(source);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i, result += share.index_stride) {
        finish(reinterpret_cast<uint32_t (&)[4]>(words[i]));
        if (i * share.stride < left) *reinterpret_cast<uint4*>(result) = words[i];
      }
    }
  }

  __device__ void add_up(Share share) const {
    const int blocks = 1 << p_.split_shift;
    wait_for_the_stages();
    wait_for_the_parts();
#pragma unroll 1
    for (; share.line < share.line_end; share.line += share.stride) {
      float4* local = reinterpret_cast<float4*>(part(share.line, share.column));
      float sums[kMergeWidth] = {};
      if (blocks == 1) add(sums, *local);
#pragma unroll 1
      for (int block = 0; block + 1 < blocks; block += 2) {
        const float4 first = *remote_pointer(local, block),
                     second = *remote_pointer(local, block + 1);
        add(sums, first);
        add(sums, second);
      }
      finish_and_store(sums, p_.epilogue, p_.result, share.index);
      share.index += share.index_stride;
    }
  }

  const SingleTileBlock& block_;
  const SingleTileParameters& p_;
};

}  // namespace jaxplug::matmul
