// The transforms of a block's rows, between registers and registers. A row has 16 m x 16 points.
// Its bins come out in an order of their own, which products do not mind.
#pragma once

#include "xla_plugin/ops/convolve/kernels/tile.cuh"
#include "xla_plugin/ops/fft/kernels/tile.h"

namespace jaxplug::convolution {

// Sixteen bins for each thread, which no other thread reads.
struct Spectrum {
  __device__ __forceinline__ void write(const Value (&v)[16], float scale = 1) {
#pragma unroll
    for (int i = 0; i < 16; i += 2) {
      const Value a = v[i] * scale, b = v[i + 1] * scale;
      pairs[i / 2][threadIdx.x] = {a.re, a.im, b.re, b.im};
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < 16; i += 2) {
      const float4 pair = pairs[i / 2][threadIdx.x];
      visit(i, Value{pair.x, pair.y});
      visit(i + 1, Value{pair.z, pair.w});
    }
  }

  float4 pairs[8][kThreads];
};

struct WholeBlock {
  static __device__ __forceinline__ void synchronize() { __syncthreads(); }
};

// `Threads` are the 256 that share the tile.
template <class Threads>
class RowTransform {
 public:
  // The row is output `bin` of a pass over columns, whose twiddles are applied here: they only
  // shift the frequencies. `weights` has room for 8 x 16 values.
  __device__ __forceinline__ RowTransform(const RowPass& pass, int bin, Value* tile, Value* weights)
      : pass_(pass), tile_(tile), weights_(weights + (threadIdx.x >> pass.log2_team) % 8 * 16) {
    const int team = 1 << pass.log2_team, member = threadIdx.x & (team - 1);
    // The shift is (bin - 1/4) / bins of a bin. This is its phase after `member` of `steps` steps.
    const auto phase = [&](int steps) {
      Value value;
      sincospif(__fdiv_rn((1 - 4 * bin) * member, 2 * pass.bins * steps), &value.im, &value.re);
      return value;
    };
    if (member < 16 && threadIdx.x < 8 * team) weights_[member] = phase(16);
    low_[0] = phase(16 * team);
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      low_[i + 1] = low_[0] * load_constant(pass.twiddles + i * team + member);
      high_[i] = load_constant(pass.twiddles + (i + 3) * team + member);
    }
    Threads::synchronize();
  }

  // A thread starts with points member + r * team. The tile is free if no other thread may still
  // read this one's places in it, as after `inverse`.
  template <bool kIsReal = false>
  __device__ __forceinline__ void forward(Value (&v)[16], bool tile_is_free) const {
    weigh<false, kIsReal>(v);
    gpu_fft::butterfly(v);
    twiddle<false>(v);
    if (!tile_is_free) Threads::synchronize();
    write_tile<kOuterStride>(along_outer(), v);
    Threads::synchronize();
    middle_stage<false>();
    __syncwarp();
    read_tile<1>(along_inner(), v);
    gpu_fft::butterfly(v);
  }

  __device__ __forceinline__ void inverse(Value (&v)[16]) const {
    gpu_fft::inverse_butterfly(v);
    write_tile<1>(along_inner(), v);
    __syncwarp();
    middle_stage<true>();
    Threads::synchronize();
    read_tile<kOuterStride>(along_outer(), v);
    twiddle<true>(v);
    gpu_fft::inverse_butterfly(v);
    weigh<true>(v);
  }

 private:
  __device__ __forceinline__ Value* along_outer() const {
    return tile_ + tile_index(0, threadIdx.x / 16, threadIdx.x % 16);
  }
  __device__ __forceinline__ Value* along_middle() const {
    return tile_ + tile_index(threadIdx.x / 16, 0, threadIdx.x % 16);
  }
  __device__ __forceinline__ Value* along_inner() const {
    return tile_ + tile_index(0, threadIdx.x, 0);
  }

  template <bool kInverse, bool kIsReal = false>
  __device__ __forceinline__ void weigh(Value (&v)[16]) const {
    const auto times = [](Value point, Value weight) {
      return kIsReal ? weight * point.re : convolution::times<kInverse>(point, weight);
    };
#pragma unroll
    for (int r = 0; r < 16; r += 2) {
      const float4 pair = reinterpret_cast<const float4*>(weights_)[r / 2];
      if (r > 0) v[r] = times(v[r], {pair.x, pair.y});
      v[r + 1] = times(v[r + 1], {pair.z, pair.w});
    }
  }

  // Two factors in turn cost the same as their product, which the compiler would keep in registers.
  template <bool kInverse>
  __device__ __forceinline__ void twiddle(Value (&v)[16]) const {
#pragma unroll
    for (int r = 0; r < 16; ++r) {
      v[r] = times<kInverse>(v[r], low_[r % 4]);
      if (r >= 4) v[r] = times<kInverse>(v[r], high_[r / 4 - 1]);
    }
  }

  template <bool kInverse>
  __device__ __forceinline__ void middle_stage() const {
    with_radix(pass_.log2_team - 4, [&](auto radix) {
      constexpr int R = radix.value;
      const Value* column = pass_.twiddles + gpu_fft::twiddle_rows(16) * 16 * R + threadIdx.x % 16;
      Value w[R], v[16];
#pragma unroll
      for (int row = 0; row < gpu_fft::twiddle_rows(R); ++row) {
        w[gpu_fft::twiddle_power(row)] = load_constant(column + row * 16);
      }
      read_tile<kMiddleStride>(along_middle(), v);
      if (!kInverse) butterflies<R, false>(v);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int low = i % R % 4, high = i % R - low;
        if (low && high) v[i] = times<kInverse>(v[i], w[low] * w[high]);
        if (!low != !high) v[i] = times<kInverse>(v[i], w[low + high]);
      }
      if (kInverse) butterflies<R, true>(v);
      write_tile<kMiddleStride>(along_middle(), v);
    });
  }

  const RowPass& pass_;
  Value* tile_;
  Value* weights_;
  Value low_[4], high_[3];  // Twiddle r of the first stage is low_[r % 4] * high_[r / 4 - 1].
};

}  // namespace jaxplug::convolution
