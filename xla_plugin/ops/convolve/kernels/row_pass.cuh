// The pass that transforms, multiplies and transforms back, forward or backward.
#pragma once

#include "xla_plugin/ops/convolve/kernels/row_transform.cuh"
#include "xla_plugin/ops/convolve/kernels/samples.cuh"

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

template <bool kBackward>
struct RowMemory {
  Value tile[kPaddedTilePoints];
  Value weights[8 * 16];
  Spectrum spectra[kBackward ? 2 : 1];  // The filter's, and the cotangent's.
};

// `Team` knows its `bin` and `slice`, and loads and stores its rows. The steps go round one loop,
// so that the code holds each transform once.
template <bool kBackward, class Team>
__device__ __forceinline__ void convolve_slice(const RowPass& pass, Team& team,
                                               RowMemory<kBackward>& memory) {
  static_assert(sizeof memory == row_pass_shared_bytes(kBackward));
  const RowTransform transform(pass, team.bin, memory.tile, memory.weights);
  const float scale = __frcp_rn(pass.bins * 16 << pass.log2_team);
  Spectrum& filter = memory.spectra[0];
  Spectrum& cotangent = memory.spectra[kBackward];
  const bool has_output = !kBackward || pass.has_output;

  Value sum[16] = {};
  Role role = has_output ? kFilter : kInput;
  bool follows_inverse = true;
  for (int step = 0;;) {
    Value v[16];
    if (kBackward && role == kSum) {
#pragma unroll
      for (int i = 0; i < 16; ++i) v[i] = sum[i] * scale;
    } else {
      team.load(role, step, v);
      transform.forward(v, follows_inverse);
      follows_inverse = false;
      if (role == kFilter) {
        filter.write(v, scale);
        role = kInput;
        continue;
      }
      if (kBackward && role == kPrimal) {
        cotangent.for_each([&](int i, Value g) {
          sum[i] = {fmaf(g.re, v[i].re, fmaf(g.im, v[i].im, sum[i].re)),
                    fmaf(g.im, v[i].re, fmaf(-g.re, v[i].im, sum[i].im))};
        });
        role = ++step < pass.slice_length ? kInput : kSum;
        continue;
      }
      if (kBackward) cotangent.write(v);
      if (!has_output) {
        role = kPrimal;
        continue;
      }
      filter.for_each([&](int i, Value k) { v[i] = times<kBackward>(v[i], k); });
    }
    transform.inverse(v);
    follows_inverse = true;
    team.store(kBackward && role == kSum ? kSum : kOutput, step, v);
    if (kBackward ? role == kSum : ++step == pass.slice_length) return;
    if (kBackward) role = kPrimal;
  }
}

}  // namespace jaxplug::convolution
