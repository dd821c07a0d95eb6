// A run of steps as one affine map, and the scan of such maps over a tile.
//
// Maps only predict states. Their products can overflow, underflow or cancel where the sequential
// loop does not, so every prediction is held against the loop that leads up to it.
#pragma once

#include <cfloat>

#include "xla_plugin/ops/recurrence/kernels/segments.cuh"

namespace jaxplug::recurrence {

// A thread's place in its tile. Sequences vary fastest.
struct Place {
  int log_width;

  __device__ int width() const { return 1 << log_width; }
  __device__ int segments() const { return blockDim.x >> log_width; }
  __device__ int column() const { return threadIdx.x & (width() - 1); }
  __device__ int segment() const { return threadIdx.x >> log_width; }
  __device__ bool is_last() const { return segment() == segments() - 1; }
};

template <class S>
struct Prediction {
  S value;
  // The size of the terms summed into `value`, counting decay but no growth. Honest rounding
  // errors are small against it or against `value`; those of huge products that cancel are not.
  RealOf<S> scale;

  __device__ bool agrees_with(S state) const {
    using R = RealOf<S>;
    constexpr bool kSingle = std::is_same_v<R, float>;
    constexpr R kRelative = 128 * (kSingle ? FLT_EPSILON : DBL_EPSILON);
    constexpr R kAbsolute = kSingle ? FLT_MIN : DBL_MIN;
    return is_close(value, state, fma(kRelative, fmax(scale, magnitude(state)), kAbsolute));
  }
};

// How much of a prediction's scale survives multiplication by `gain`.
template <class S>
__device__ RealOf<S> decay(S gain) {
  return fmin(magnitude(gain), RealOf<S>{1});
}

// state -> gain * state + offset.value
template <class S>
struct Affine {
  using Real = RealOf<S>;

  S gain;
  Prediction<S> offset;

  static __device__ Affine identity() { return {S{1}, {S{}, 0}}; }

  __device__ Prediction<S> operator()(Prediction<S> state) const {
    // A zero state stays zero under a gain that has overflowed.
    const bool is_zero = magnitude(state.value) == 0;
    return {is_zero ? offset.value : multiply_add(gain, state.value, offset.value),
            fma(decay(gain), state.scale, offset.scale)};
  }

  // Whether every finite state leads to the same one.
  __device__ bool forgets() const { return magnitude(gain) == 0; }

  __device__ Affine after(const Affine& earlier) const {
    return {multiply(gain, earlier.gain), (*this)(earlier.offset)};
  }

  template <class Visit>
  __device__ void for_each_real(Visit visit) {
    if constexpr (std::is_same_v<S, Real>) {
      visit(gain);
      visit(offset.value);
    } else {
      visit(gain.re);
      visit(gain.im);
      visit(offset.value.re);
      visit(offset.value.im);
    }
    visit(offset.scale);
  }
};

// Composes each thread's map after those of the earlier segments of its sequence. The rounding of
// a result depends on no later segment. Tiles are at most a warp wide, and the block must pass
// another barrier between two calls.
template <class S>
__device__ Affine<S> inclusive_scan(Affine<S> map, Place place) {
  __shared__ Affine<S> warp_totals[kScanThreads / kWarpSize][kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;

#pragma unroll 1
  for (int distance = place.width(); distance < kWarpSize; distance *= 2) {
    Affine<S> earlier = map;
    earlier.for_each_real([&](auto& x) { x = __shfl_up_sync(kWholeWarp, x, distance); });
    if (lane >= distance) map = map.after(earlier);
  }
  if (lane >= kWarpSize - place.width()) warp_totals[warp][place.column()] = map;
  __syncthreads();
  if (warp == 0) return map;

  Affine<S> earlier = warp_totals[0][place.column()];
#pragma unroll 1
  for (int i = 1; i < warp; ++i) earlier = warp_totals[i][place.column()].after(earlier);
  return map.after(earlier);
}

}  // namespace jaxplug::recurrence
