// Takes a consumer warp's sums to global memory, through shared memory and TMA.
#pragma once

#include "xla_plugin/ops/matmul/kernels/box_writer.cuh"

namespace jaxplug::matmul {

// 16-bit results take half the registers of the sums. So they are held back, and leave bit by
// bit while the tensor cores work on the next tile, which hides the activation and the stores.
template <DType kType, int kTileN>
class Writer : BoxWriter {
 public:
  static constexpr int kSpares = kTileN * sizeof(float) / kRowBytes - kStoreBuffers;

  using BoxWriter::BoxWriter;

  // Accepts this warp's rows of a tile, the first of which is `row`. Nothing may be held.
  __device__ void write(const float (&sums)[kTileN / 2], const Tile& tile, int row) {
    aim(tile, row);
    if (epilogue_.type == DType::kF32) {
      write_floats(sums, epilogue_.activation);
#pragma unroll
      for (uint32_t& pair : held_) pair = 0;  // frees these registers for the lines above
    } else {
#pragma unroll
      for (int i = 0; i < kTileN / 4; ++i) held_[i] = pack(kType, sums[2 * i], sums[2 * i + 1]);
      next_piece_ = 0;
    }
  }

  __device__ bool can_write_at_once() const { return epilogue_.activation == Activation::kNone; }

  // Replaces write() for a block's last tile, whose stores nothing hides. Each box
  // gets a buffer of its own, and `claim_spares()` provides the kSpares that this warp lacks.
  template <class ClaimSpares>
  __device__ void write_at_once(const float (&sums)[kTileN / 2], const Tile& tile, int row,
                                ClaimSpares claim_spares) {
    aim(tile, row);
    tma_store_wait_read();
    __syncwarp();
    const auto buffer_for = [&, next = buffers_](int box) mutable -> uint8_t* {
      if (box == kStoreBuffers) next = claim_spares();
      return *next++;
    };
    if (epilogue_.type == DType::kF32) {
      send_floats(sums, Activation::kNone, buffer_for);
    } else {
      send_rounded<kType>(sums, buffer_for);
    }
    tma_store_wait_read();
  }

  // Writes a share of what is held, given how many calls remain for it, this one included.
  __device__ void advance(int calls) {
    const int owed = kPieces - next_piece_;
    if (owed == 0) return;
    if (epilogue_.activation == Activation::kNone) return write_pieces<kPiecesPerBox, false>();
    // Activating more than is due would leave the tensor cores idle.
#pragma unroll 1
    for (int i = 0; i < kPiecesPerBox && i * calls < owed; ++i) write_pieces<1, true>();
  }

  // Writes all that is held.
  __device__ void flush() {
#pragma unroll 1
    while (next_piece_ < kPieces) write_pieces<kPiecesPerBox, true>();
  }

 private:
  static constexpr int kBoxes = kTileN * 2 / kRowBytes;  // of 16-bit results, for each warp
  static constexpr int kPieces = kBoxes * kPiecesPerBox;

  // The next piece's number must be a multiple of kCount.
  template <int kCount, bool kMayActivate>
  __device__ void write_pieces() {
    Piece pieces[kCount];
    pick(held_, next_piece_ / unsigned{kCount},
         reinterpret_cast<uint32_t (&)[kCount * kPieceRegisters]>(pieces));
    if (kMayActivate && epilogue_.activation != Activation::kNone) {
#pragma unroll
      for (Piece& piece : pieces) activate_pairs<kType>(epilogue_.activation, piece);
    }
    const int first = kCount == kPiecesPerBox ? 0 : next_piece_ % kPiecesPerBox;
    if (first == 0) claim_buffer();
#pragma unroll
    for (int i = 0; i < kCount; ++i) store_piece(buffers_[buffer_], first + i, pieces[i]);
    if (first + kCount == kPiecesPerBox) send(buffers_[buffer_], kRowBytes / 2);
    next_piece_ += kCount;
  }

  uint32_t held_[kTileN / 4] = {};
  int next_piece_ = kPieces;
};

}  // namespace jaxplug::matmul
