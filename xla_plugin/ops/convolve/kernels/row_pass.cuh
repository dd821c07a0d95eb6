// The pass that transforms, multiplies and transforms back, forward or backward.
#pragma once

#include "xla_plugin/ops/convolve/kernels/row_transform.cuh"
#include "xla_plugin/ops/convolve/kernels/samples.cuh"

namespace jaxplug::convolution {

template <bool kBackward>
struct RowMemory {
  Value tile[kPaddedTilePoints];
  Value weights[8 * 16];
  Spectrum spectra[kBackward ? 2 : 1];  // The filter's, and the cotangent's.
};

// A row that is read, or the sum that follows the last of them.
struct Step {
  Role role;
  int example;  // Within the slice.
};

// The 16 points of each row that a thread moves between memory and registers.
class Share {
 public:
  // They are `first`, and every 1 << log2_spacing after it, in the rows of one filter and slice.
  __device__ __forceinline__ Share(const RowPass& pass, uint32_t number, int first,
                                   int log2_spacing)
      : pass_(pass),
        filter_(number % pass.filters.count),
        slice_(number / pass.filters.count),
        first_(first),
        log2_spacing_(log2_spacing) {}

  __device__ __forceinline__ Run<int> find(Step step) const {
    const Rows& rows = pass_.rows[step.role];
    const int example = step.role == kSum ? slice_ : slice_ * pass_.slice_length + step.example;
    const bool exists = step.role == kSum ? slice_ < pass_.slices : example < pass_.examples.count;
    return {rows, locate(pass_, rows, filter_, example, exists), first_, log2_spacing_};
  }

 private:
  const RowPass& pass_;
  int filter_, slice_, first_, log2_spacing_;
};

// The steps go round one loop, so that the code holds each transform once.
//
// `Team` has the thread's `share` and its row's `bin`. It turns what the share loads into the
// points that the thread transforms in `receive`, which returns whether the tile is free, and back
// in `send`. `expect` comes before each load, and `finish` after the last store.
template <bool kBackward, class Team>
__device__ __forceinline__ void convolve_slice(const RowPass& pass, const Team& team,
                                               RowMemory<kBackward>& memory) {
  static_assert(sizeof memory == row_pass_shared_bytes(kBackward));
  const bool has_output = !kBackward || pass.has_output;
  const auto after = [&](Step step) -> Step {
    if (step.role == kFilter) return {kInput, 0};
    if (kBackward && step.role == kInput) return {kPrimal, step.example};
    return {step.example + 1 < pass.slice_length ? kInput : kSum, step.example + 1};
  };
  Step next{has_output ? kFilter : kInput, 0};
  Run<int> ahead = team.share.find(next);
  ahead.prefetch();

  const RowTransform<WholeBlock> transform(pass, team.bin, memory.tile, memory.weights);
  const float scale = __frcp_rn(pass.bins * 16 << pass.log2_team);
  Spectrum& filter = memory.spectra[0];
  Spectrum& cotangent = memory.spectra[kBackward];
  Value sum[16] = {};
  for (bool follows_inverse = false;;) {
    const Step step = next;
    const bool is_sum = kBackward && step.role == kSum;
    Value v[16];
    if (is_sum) {
#pragma unroll
      for (int i = 0; i < 16; ++i) v[i] = sum[i] * scale;
    } else {
      team.expect(follows_inverse);
      load_points(ahead, 16, pass.rows[step.role].dtype, v);
      next = after(step);
      if (next.role != kSum) {
        ahead = team.share.find(next);
        ahead.prefetch();
      }
      const bool tile_is_free = team.receive(pass.rows[step.role], follows_inverse, v);
      transform.forward(v, tile_is_free);
      follows_inverse = false;
      if (step.role == kFilter) {
        filter.write(v, scale);
        continue;
      }
      if (kBackward && step.role == kPrimal) {
        cotangent.for_each([&](int i, Value g) {
          sum[i] = {fmaf(g.re, v[i].re, fmaf(g.im, v[i].im, sum[i].re)),
                    fmaf(g.im, v[i].re, fmaf(-g.re, v[i].im, sum[i].im))};
        });
        continue;
      }
      if (kBackward) cotangent.write(v);
      if (!has_output) continue;
      filter.for_each([&](int i, Value k) { v[i] = times<kBackward>(v[i], k); });
    }
    transform.inverse(v);
    follows_inverse = true;
    const Role result = is_sum ? kSum : kOutput;
    const bool is_last = kBackward ? is_sum : next.role == kSum;
    team.send(pass.rows[result], is_last, v);
    store_points(team.share.find({result, step.example}), 16, pass.rows[result].dtype, v);
    if (is_last) return team.finish();
  }
}

}  // namespace jaxplug::convolution
