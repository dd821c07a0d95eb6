// The first and the last pass over a long row, which transform the columns of its matrix.
//
// A tile has 256 >> log2_rest columns, its lanes. In the first stage a thread takes `radix` points
// of one lane. In the second it takes one output of the first stage, for every sixteenth lane.
#include "xla_plugin/ops/convolve/kernels/samples.cuh"
#include "xla_plugin/ops/convolve/kernels/tile.cuh"

namespace jaxplug::convolution {
namespace {

class Columns {
 public:
  __device__ __forceinline__ Columns(const ColumnPass& pass, Value* tile)
      : pass_(pass), tile_(tile), log2_width_(8 - pass.log2_rest - pass.staging.log2_abreast) {
    // Blocks that run together read neighbouring memory.
    rows_ = pass.staging.filters.count * pass.staging.examples.count;
    const bool strided = pass.staging.log2_abreast > 0;
    const uint32_t fast = strided ? ((rows_ - 1) >> pass.staging.log2_abreast) + 1
                                  : 1 << (pass.log2_columns - log2_width_);
    const int first = blockIdx.x % fast, second = blockIdx.x / fast;
    first_row_ = (strided ? first : second) << pass.staging.log2_abreast;
    first_column_ = (strided ? second : first) << log2_width_;

    row_ = threadIdx.x & ((1 << pass.staging.log2_abreast) - 1);
    column_ = (threadIdx.x >> pass.staging.log2_abreast) & ((1 << log2_width_) - 1);
    point_ = threadIdx.x >> (8 - pass.log2_rest);
  }

  __device__ __forceinline__ void forward() const {
    Value v[16];
    load_points(samples(), pass_.radix, pass_.staging.array.dtype, v);
    first_stage<false>(v);
    write_tile<kOuterStride>(along_outer(), v);
    __syncthreads();
    if (threadIdx.x / 16 >= pass_.radix) return;
    read_tile<kMiddleStride>(along_middle(), v);
    with_radix(pass_.log2_rest, [&](auto radix) { butterflies<radix.value, false>(v); });
    for_each_bin([&](int i, Value& bin) { bin = v[i]; });
  }

  __device__ __forceinline__ void inverse() const {
    Value v[16] = {};
    if (threadIdx.x / 16 < pass_.radix) for_each_bin([&](int i, Value& bin) { v[i] = bin; });
    with_radix(pass_.log2_rest, [&](auto radix) { butterflies<radix.value, true>(v); });
    write_tile<kMiddleStride>(along_middle(), v);
    __syncthreads();
    read_tile<kOuterStride>(along_outer(), v);
    first_stage<true>(v);
    store_points(samples(), pass_.radix, pass_.staging.array.dtype, v);
  }

 private:
  __device__ __forceinline__ Run<int64_t> samples() const {
    const Rows& array = pass_.staging.array;
    return Run<int64_t>(array, locate(pass_.staging, array, first_row_ + row_),
                        (point_ << pass_.log2_columns) + first_column_ + column_,
                        pass_.log2_columns + pass_.log2_rest);
  }

  __device__ __forceinline__ Value* along_outer() const {
    const int lane = (row_ << log2_width_) + column_;
    return tile_ + tile_index(0, (lane / 16 << pass_.log2_rest) + point_, lane % 16);
  }
  __device__ __forceinline__ Value* along_middle() const {
    return tile_ + tile_index(threadIdx.x / 16, 0, threadIdx.x % 16);
  }

  template <bool kInverse>
  __device__ __forceinline__ void first_stage(Value (&v)[16]) const {
    if (kInverse) twiddle<true>(v);
    switch (pass_.radix) {
      case 9:
        folded_butterfly<9, kInverse>(0, v);
        break;
      case 10:
        folded_butterfly<10, kInverse>(0, v);
        break;
      case 12:
        folded_butterfly<12, kInverse>(0, v);
        break;
      case 14:
        folded_butterfly<14, kInverse>(0, v);
        break;
      default:
        folded_butterfly<16, kInverse>(0, v);
    }
    if (!kInverse) twiddle<false>(v);
  }

  template <bool kInverse>
  __device__ __forceinline__ void twiddle(Value (&v)[16]) const {
    if (pass_.log2_rest == 0) return;
    v[0] = times<!kInverse>(v[0], load_constant(pass_.roots + point_));
#pragma unroll
    for (int r = 1; r < 16; ++r) {
      const int power = r < pass_.radix ? point_ * (4 * r - 1) : 0;
      v[r] = times<kInverse>(v[r], load_constant(pass_.roots + power));
    }
  }

  // Calls visit(i, its place in the scratch) for each output of this thread's second stage.
  template <class Visit>
  __device__ __forceinline__ void for_each_bin(Visit visit) const {
    const int points = pass_.radix << (pass_.log2_rest + pass_.log2_columns);
    Value* first = static_cast<Value*>(pass_.staging.scratch.data) + int64_t{first_row_} * points +
                   (threadIdx.x / 16 << pass_.log2_columns) + first_column_;
    __builtin_assume(__isGlobal(first));
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int lane = (i >> pass_.log2_rest) * 16 + threadIdx.x % 16;
      const int row = lane >> log2_width_, column = lane & ((1 << log2_width_) - 1);
      const int bin = (i & ((1 << pass_.log2_rest) - 1)) * pass_.radix;
      if (first_row_ + row < rows_) {
        visit(i, first[row * points + (bin << pass_.log2_columns) + column]);
      }
    }
  }

  const ColumnPass& pass_;
  Value* tile_;
  int log2_width_;  // The columns of one row that the tile holds.
  int rows_, first_row_, first_column_;
  int row_, column_, point_;  // Of this thread's first stage, within the tile.
};

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads, 4)
    convolve_columns_forward(const __grid_constant__ ColumnPass pass) {
  __shared__ Value tile[kPaddedTilePoints];
  Columns(pass, tile).forward();
}

extern "C" __global__ void __launch_bounds__(kThreads, 4)
    convolve_columns_inverse(const __grid_constant__ ColumnPass pass) {
  __shared__ Value tile[kPaddedTilePoints];
  Columns(pass, tile).inverse();
}

}  // namespace jaxplug::convolution
