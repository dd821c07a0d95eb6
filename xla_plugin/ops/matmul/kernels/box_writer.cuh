// Sends a consumer warp's rows of results to global memory, a box at a time, through its buffers.
#pragma once

#include "xla_plugin/ops/matmul/kernels/elements.cuh"
#include "xla_plugin/ops/matmul/kernels/storage.cuh"

namespace jaxplug::matmul {

// Copies run number `index` of `all`. Registers cannot be indexed, so this is a binary search.
template <int kBegin = 0, int kRuns = 0, class T, int kAll, int kLength>
__device__ __forceinline__ void pick(const T (&all)[kAll], int index, T (&run)[kLength]) {
  constexpr int kCount = kRuns == 0 ? kAll / kLength : kRuns, kHalf = kCount / 2;
  if constexpr (kCount == 1) {
#pragma unroll
    for (int i = 0; i < kLength; ++i) run[i] = opaque(all[kBegin * kLength + i]);
  } else if (index < kBegin + kHalf) {
    pick<kBegin, kHalf>(all, index, run);
  } else {
    pick<kBegin + kHalf, kCount - kHalf>(all, index, run);
  }
}

class BoxWriter {
 public:
  __device__ BoxWriter(StoreBuffer* buffers, const Maps& maps, const Parameters& parameters)
      : buffers_(buffers), epilogue_(parameters.epilogue), maps_(maps), p_(parameters) {}

  // The next boxes are this warp's rows of `tile`, the first of which is `row`.
  __device__ void aim(const Tile& tile, int row) {
    map_ = tile.result_map;
    column_ = tile.column;
    tail_column_ = tile.tail_column;
    columns_left_ = p_.tiling.tile_n;
    row_ = row;
    matrix_ = tile.result_matrix;
  }

  template <int kCount>
  __device__ void write_floats(const float (&sums)[kCount], Activation activation) {
    send_floats(sums, activation, [&](int) { return claim_buffer(); });
  }

  template <DType kType, int kCount>
  __device__ void write_rounded(const float (&sums)[kCount]) {
    send_rounded<kType>(sums, [&](int) { return claim_buffer(); });
  }

 protected:
  static constexpr int kBoxRegisters = sizeof(StoreBuffer) / 4 / kWarpSize;
  // A piece is what one stmatrix takes.
  static constexpr int kPieceRegisters = 4;
  static constexpr int kPiecesPerBox = kBoxRegisters / kPieceRegisters;
  using Piece = uint32_t[kPieceRegisters];

  __device__ static void store_piece(uint8_t* buffer, int index, const Piece& piece) {
    const int offset = lane_index() % 16 * kRowBytes + lane_index() / 16 * 16 + 32 * index;
    store_matrices(buffer + swizzled<kRowBytes>(offset), piece[0], piece[1], piece[2], piece[3]);
  }

  // Stores piece `index` of the box whose sums begin at `box`.
  template <DType kType>
  __device__ static void store_rounded(uint8_t* buffer, int index, const float* box) {
    const float* values = box + 2 * index * kPieceRegisters;
    Piece piece;
#pragma unroll
    for (int i = 0; i < kPieceRegisters; ++i) {
      piece[i] = pack(kType, values[2 * i], values[2 * i + 1]);
    }
    store_piece(buffer, index, piece);
  }

  // Each box goes through `buffer_for(box)`. The loop stays rolled: with it unrolled beside
  // send_rounded(), nvcc 13 crashes on tiles 192 wide.
  template <int kCount, class BufferFor>
  __device__ void send_floats(const float (&sums)[kCount], Activation activation,
                              BufferFor buffer_for) {
#pragma unroll 1
    for (int box = 0; box < kCount / kBoxRegisters; ++box) {
      float values[kBoxRegisters];
      pick(sums, box, values);
      activate<DType::kF32>(activation, values);
      uint8_t* buffer = buffer_for(box);
#pragma unroll
      for (int i = 0; i < kBoxRegisters; i += 2) {
        const int row = lane_index() / 4 + i / 2 % 2 * 8;
        const int column = i / 4 * 8 + lane_index() % 4 * 2;
        *reinterpret_cast<float2*>(buffer + swizzled<kRowBytes>(row * kRowBytes + 4 * column)) = {
            values[i], values[i + 1]};
      }
      send(buffer, kRowBytes / 4);
    }
  }

  template <DType kType, int kCount, class BufferFor>
  __device__ void send_rounded(const float (&sums)[kCount], BufferFor buffer_for) {
#pragma unroll
    for (int box = 0; box < kCount / (2 * kBoxRegisters); ++box) {
      uint8_t* buffer = buffer_for(box);
#pragma unroll
      for (int index = 0; index < kPiecesPerBox; ++index) {
        store_rounded<kType>(buffer, index, sums + 2 * box * kBoxRegisters);
      }
      send(buffer, kRowBytes / 2);
    }
  }

  __device__ uint8_t* claim_buffer() {
    tma_store_wait_read<kStoreBuffers - 1>();
    __syncwarp();
    buffer_ = (buffer_ + 1) % kStoreBuffers;
    return buffers_[buffer_];
  }

  __device__ void send(const uint8_t* buffer, int columns) {
    fence_async_proxy();
    __syncwarp();
    if (columns_left_ == p_.columns.tail_width) column_ = tail_column_;
    const TensorMap* map = columns_left_ < columns ? &maps_.result_tail : map_;
    if (elect_one()) {
      if (columns_left_ > 0 && epilogue_.accumulate) {
        tma_store_add(map, buffer, column_, row_, matrix_);
      } else if (columns_left_ > 0) {
        tma_store(map, buffer, column_, row_, matrix_);
      }
      tma_store_commit();
    }
    column_ += columns;
    columns_left_ -= columns;
  }

  StoreBuffer* buffers_;
  const Epilogue& epilogue_;
  unsigned buffer_ = 0;

 private:
  const Maps& maps_;
  const Parameters& p_;
  // Where the next box goes.
  const TensorMap* map_ = nullptr;
  int column_ = 0, row_ = 0, matrix_ = 0;
  int tail_column_ = 0, columns_left_ = 0;
};

}  // namespace jaxplug::matmul
