// What each consumer warp does with its 16 rows of a tile.
//
// An epilogue rounds the sums to 16 bits in accept(), which frees them for the next tile. It does
// the rest in short calls of advance(), between that tile's steps, until it is no longer busy().
#pragma once

#include "xla_plugin/ops/moe/kernels/scheduler.cuh"

namespace jaxplug::moe {

using Sums = float[kTileN / 2];

// A box is a warp's rows of one panel. It fills a store buffer, in pieces of one stmatrix each.
inline constexpr int kPieceRegisters = 4, kBoxPieces = 4;
inline constexpr int kBoxRegisters = kBoxPieces * kPieceRegisters;

__device__ __forceinline__ void store_piece(uint8_t* buffer, int index, const uint32_t* pairs) {
  const int offset = lane_index() % 16 * kRowBytes + lane_index() / 16 * 16 + 32 * index;
  store_matrices(buffer + swizzled<kRowBytes>(offset), pairs[0], pairs[1], pairs[2], pairs[3]);
}

__device__ __forceinline__ void store_transposed_piece(uint8_t* buffer, int index,
                                                       const uint32_t* pairs) {
  constexpr int kPitch = 2 * kWarpRows;
  const int column = 16 * index + lane_index() / 16 * 8 + lane_index() % 8;
  const int offset = column * kPitch + lane_index() / 8 % 2 * 16;
  store_transposed_matrices(buffer + swizzled<kPitch>(offset), pairs);
}

// Stores the sums as they are, by TMA. A weight gradient has a matrix for each expert, which may be
// transposed.
template <DType kType, bool kWeightGradient>
class StoreSums {
 public:
  __device__ StoreSums(Shared& shared, const Maps& maps, const ProductParameters& p, int warp)
      : p_(p), map_(maps.result), buffers_(shared.store_buffers[warp]) {}

  __device__ void accept(const Sums& sums, const Tile& tile, int row) {
    pack_all(kType, sums, held_);
    row_ = row;
    column_ = tile.across * kTileN;
    end_ = min(column_ + kTileN, p_.n);
    matrix_ = kWeightGradient ? tile.expert : 0;
  }

  __device__ bool busy() const { return column_ < end_; }

  __device__ void advance() {
    const bool transposes = kWeightGradient && p_.transposes_result;
    uint8_t* buffer = buffers_[buffer_ ^= 1];
    tma_store_wait_read<1>();
    __syncwarp();
    const int box = unsigned(column_) / kPanel % kPanelsAcross;
    transposes ? store_box<true>(buffer, box) : store_box<false>(buffer, box);
    fence_async_proxy();
    __syncwarp();
    if (elect_one()) {
      tma_store(&map_, buffer, transposes ? row_ : column_, transposes ? column_ : row_, matrix_);
      tma_store_commit();
    }
    column_ += kPanel;
  }

 private:
  // Registers cannot be indexed at run time, so each box has its own code.
  template <bool kTransposes, int kBox = 0>
  __device__ void store_box(uint8_t* buffer, int box) const {
    if constexpr (kBox + 1 < kPanelsAcross) {
      if (box != kBox) return store_box<kTransposes, kBox + 1>(buffer, box);
    }
#pragma unroll
    for (int index = 0; index < kBoxPieces; ++index) {
      uint32_t piece[kPieceRegisters];
#pragma unroll
      for (int i = 0; i < kPieceRegisters; ++i) {
        piece[i] = matmul::opaque(held_[kBox * kBoxRegisters + index * kPieceRegisters + i]);
      }
      kTransposes ? store_transposed_piece(buffer, index, piece)
                  : store_piece(buffer, index, piece);
    }
  }

  const ProductParameters& p_;
  const TensorMap& map_;
  matmul::StoreBuffer* buffers_;
  uint32_t held_[kTileN / 4] = {};
  int buffer_ = 0, row_ = 0, column_ = 0, end_ = 0, matrix_ = 0;
};

// Hands the sums to a finisher through the warp's two buffers, half of the columns at a time.
// Arithmetic between the steps of a product would leave the tensor cores idle.
template <DType kType>
class HandOver {
 public:
  __device__ HandOver(Shared& shared, const Maps&, const ProductParameters&, int warp)
      : shared_(shared), warp_(warp) {}

  // Each tile takes two phases of each barrier, so a half's number gives its parity.
  __device__ void accept(const Sums& sums, const Tile&, int) {
    pack_all(kType, sums, held_);
    shared_.half_taken[warp_].wait(1);
    give();
    pack_all(kType, sums + kTileN / 4, held_);
    holds_ = true;
  }

  __device__ bool busy() const { return holds_; }

  __device__ void advance() {
    holds_ = !__all_sync(kAllLanes, has_ended(shared_.half_taken[warp_], 0));
    if (!holds_) give();
  }

 private:
  __device__ void give() const {
#pragma unroll
    for (int i = 0; i < 2 * kBoxPieces; ++i) {
      store_piece(shared_.store_buffers[warp_][i / kBoxPieces], i % kBoxPieces,
                  held_ + i * kPieceRegisters);
    }
    shared_.half_given[warp_].arrive();
  }

  Shared& shared_;
  const int warp_;
  uint32_t held_[2 * kBoxRegisters] = {};
  bool holds_ = false;
};

}  // namespace jaxplug::moe
